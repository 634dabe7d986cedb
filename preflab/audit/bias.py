"""Position, length and formatting bias, estimated together in one logistic regression."""

from dataclasses import dataclass

import numpy as np
from scipy.special import expit

from preflab.audit.votes import FORMATTING_PATTERNS, Votes
from preflab.stats.estimate import Estimate
from preflab.stats.intervals import ClusterJackknife
from preflab.stats.logistic import fit_logistic_coefficients

_MIN_COMPARISONS = 5  # a feature enters the regression if it is nonzero on at least this many
_NO_TEXT_REASON = "the responses have no text"
_SINGLE_ORDER_REASON = "too few pairs were shown in both orders; if the order was random, say --random-order"


@dataclass(frozen=True)
class Bias:
    """An effect is sigmoid(coefficient): P(a response wins) if it differs from the other only in that feature."""

    position: Estimate  # the effect of being shown first
    length: Estimate  # the effect of being twice as long
    formatting: dict[str, Estimate]
    longer_wins: Estimate  # the unadjusted fraction of decided votes for the longer response
    shorter_wins: Estimate
    position_of_longer: Estimate  # P(the longer is shown first); far from 0.5, position is confounded with length


def measure_bias(votes: Votes, *, is_order_random: bool) -> Bias:
    comparisons = votes.comparisons
    log_lengths = np.log2(comparisons.responses.length.astype(float) + 1)
    log_length_ratios = comparisons.compute_difference(log_lengths)[votes.comparison_index]
    has_text = ~np.isnan(log_length_ratios)
    log_length_ratios = np.nan_to_num(log_length_ratios)
    effects = _estimate_effects(votes, log_length_ratios, has_text, is_order_random=is_order_random)

    jackknife = ClusterJackknife(votes.cluster)
    is_decided = has_text & (votes.choice != 0)
    length_choices = np.sign(log_length_ratios) * votes.choice  # +1 if the longer response wins
    length_positions = log_length_ratios * votes.display_order  # positive if the longer response is shown first
    return Bias(
        position=effects["position"],
        length=effects["length"],
        formatting={name: effects[name] for name in FORMATTING_PATTERNS},
        longer_wins=jackknife.estimate_proportions(length_choices == 1, is_decided, _NO_TEXT_REASON)[0],
        shorter_wins=jackknife.estimate_proportions(length_choices == -1, is_decided, _NO_TEXT_REASON)[0],
        position_of_longer=jackknife.estimate_proportions(
            length_positions > 0, length_positions != 0, "the order or the text is not known"
        )[0],
    )


def _estimate_effects(
    votes: Votes, log_length_ratios: np.ndarray, has_text: np.ndarray, *, is_order_random: bool
) -> dict[str, Estimate]:
    """Regress the preference on features of the first response minus those of the second."""
    features = {"length": log_length_ratios}
    for bit, name in enumerate(FORMATTING_PATTERNS):
        has_formatting = ((votes.comparisons.responses.formatting >> bit) & 1).astype(np.int8)
        features[name] = votes.comparisons.compute_difference(has_formatting)[votes.comparison_index] * has_text
    text_reason = "too few pairs differ in it" if has_text.any() else _NO_TEXT_REASON
    effects = dict.fromkeys(features, Estimate.unavailable(text_reason))
    features = {name: feature for name, feature in features.items() if _has_enough_comparisons(votes, feature)}

    if votes.display_order.any():
        effects["position"] = Estimate.unavailable(_SINGLE_ORDER_REASON)
        features |= _build_position_features(votes, is_order_random=is_order_random)
    else:
        effects["position"] = Estimate.unavailable("the order shown is not known")

    if features:
        coefficients = fit_logistic_coefficients(np.array([*features.values()], float), votes.preference, votes.cluster)
        effects |= {name: coefficient.map(expit) for name, coefficient in zip(features, coefficients, strict=True)}
    return effects


def _build_position_features(votes: Votes, *, is_order_random: bool) -> dict[str, np.ndarray]:
    """The position feature and its control, or nothing if too few comparisons identify the effect.

    An order that is not random may correlate with quality. The effect is then identified only within comparisons:
    the feature is the order minus the comparison's mean order, and that mean is a control variable.
    """
    if is_order_random:
        features = {"position": votes.display_order}
    else:
        has_order = votes.display_order != 0
        mean_orders = votes.sum_by_comparison(votes.display_order) / np.maximum(votes.sum_by_comparison(has_order), 1)
        control = mean_orders[votes.comparison_index] * has_order
        features = {"position": votes.display_order - control, "mean order": control}
    return features if _has_enough_comparisons(votes, features["position"]) else {}


def _has_enough_comparisons(votes: Votes, feature: np.ndarray) -> bool:
    return bool(np.count_nonzero(votes.sum_by_comparison(feature != 0)) >= _MIN_COMPARISONS)
