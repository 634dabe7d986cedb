"""Cross-fitted logistic regression: each question is predicted by a model that was fitted on other questions."""

from dataclasses import dataclass
from typing import Self

import numpy as np
from scipy.special import logit
lazy from sklearn.linear_model import LogisticRegression

FOLD_COUNT = 5


@dataclass(frozen=True)
class LogisticModel:
    weights: np.ndarray  # [features]
    bias: float
    base_log_odds: float  # of the positive outcome in the training rows

    @classmethod
    def fit(
        cls, features: np.ndarray, outcomes: np.ndarray, prior_std: float, *, intercept: bool = True
    ) -> Self | None:
        """L2-regularised logistic regression on standardised features. Returns None unless both outcomes occur.

        `features` is [rows, features] and `outcomes` is [rows] of 0 or 1. Rows with NaN are ignored.
        Each standardised weight has the prior N(0, prior_std^2 / feature_count), so the log-odds have a prior
        standard deviation of `prior_std` for any number of features.
        """
        valid_mask = np.isfinite(features).all(axis=1) & np.isfinite(outcomes)
        features, outcomes = features[valid_mask], outcomes[valid_mask]
        if len(np.unique(outcomes)) < 2:
            return None
        center = features.mean(axis=0) if intercept else np.zeros(features.shape[1])
        scale = np.sqrt(((features - center) ** 2).mean(axis=0))
        scale = np.where(scale > 1e-9, scale, np.inf)  # a constant feature gets weight 0
        regression = LogisticRegression(
            alpha=features.shape[1] / prior_std**2, fit_intercept=intercept, tol=1e-10, max_iter=15_000
        )
        regression.fit((features - center) / scale, outcomes)
        weights = regression.coef_[0] / scale
        return cls(
            weights=weights,
            bias=float(regression.intercept_[0] - weights @ center),
            base_log_odds=float(logit(outcomes.mean())),
        )

    def predict_log_odds(self, features: np.ndarray) -> np.ndarray:
        return np.asarray(features @ self.weights + self.bias)


class CrossFit:
    """One model for each held-out fold, and one fitted on all rows.

    A question's fold is key % FOLD_COUNT. It is therefore held out from the same model in any data set.
    """

    def __init__(
        self, features: np.ndarray, outcomes: np.ndarray, keys: np.ndarray, prior_std: float, *, intercept: bool = True
    ) -> None:
        training_masks = [keys % FOLD_COUNT != fold for fold in range(FOLD_COUNT)]
        self.fold_models = [
            LogisticModel.fit(features[mask], outcomes[mask], prior_std, intercept=intercept) for mask in training_masks
        ]
        self.full_model = LogisticModel.fit(features, outcomes, prior_std, intercept=intercept)

    def predict_log_odds(self, features: np.ndarray, keys: np.ndarray, *, align_base_rates: bool = False) -> np.ndarray:
        """Out-of-fold log-odds, [rows]. NaN where the row's fold has no model.

        A fold with many positives leaves few in its training rows, so its predictions are low. That biases a
        ranking across folds. `align_base_rates` removes the bias by shifting each model to the overall base rate.
        """
        log_odds = np.full(len(keys), np.nan)
        for fold, model in enumerate(self.fold_models):
            if model and self.full_model:
                in_fold = keys % FOLD_COUNT == fold
                shift = self.full_model.base_log_odds - model.base_log_odds if align_base_rates else 0.0
                log_odds[in_fold] = model.predict_log_odds(features[in_fold]) + shift
        return log_odds
