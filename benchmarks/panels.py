"""Simulated annotator panels with known ground truth."""

import numpy as np
import pandas as pd

# Keyword arguments of `simulate_panel`. Only the cases whose names start with "camps" have camps.
PANEL_CASES = {
    "camps, 60/40": {"minority_fraction": 0.4},
    "camps, 80/20": {"minority_fraction": 0.2},
    "camps, 80/20, at 85% accuracy": {"minority_fraction": 0.2, "accuracy": 0.85},
    "camps, 80/20, with random and position-biased annotators": {
        "minority_fraction": 0.2,
        "random_fraction": 0.1,
        "position_biased_fraction": 0.1,
    },
    "camps, 60/40, two votes per item": {"minority_fraction": 0.4, "votes_per_item": 2},
    "ambiguous items": {"has_ambiguous_items": True},
    "random annotators": {"random_fraction": 0.2},
    "ambiguous items, random annotators": {"has_ambiguous_items": True, "random_fraction": 0.3},
    "position bias": {"position_biased_fraction": 0.3},
    "position bias, shuffled order": {"position_biased_fraction": 0.3, "shuffle_order": True},
    "position bias in both directions": {"position_bias_logit": 1.5},
}
_ITEMS_PER_CHUNK = 5000  # bounds the [items, annotators] array that assigns annotators to items


def simulate_panel(
    seed: int,
    *,
    annotator_count: int = 30,
    item_count: int = 300,
    votes_per_item: int = 5,
    accuracy: float = 0.9,
    minority_fraction: float = 0.0,
    has_ambiguous_items: bool = False,
    random_fraction: float = 0.0,
    position_biased_fraction: float = 0.0,
    position_bias_logit: float = 0.0,
    shuffle_order: bool = False,
    items_per_prompt: int = 1,
) -> pd.DataFrame:
    """Return one row per vote. Each prompt is contested with probability 0.5, together with all its items.

    Args:
        accuracy: The probability that an annotator votes for the response that their camp prefers.
        minority_fraction: The first annotators, who prefer the other response on contested items.
        has_ambiguous_items: Every annotator's accuracy on contested items is 0.6.
        random_fraction: The last annotators, who vote uniformly at random.
        position_biased_fraction: The annotators before those, who vote for the first response shown with probability
            0.7, and otherwise vote normally.
        position_bias_logit: If non-zero, each item has a N(0, 3^2) logit in place of the camp model. A third of the
            annotators add this value to the first response's logit, and a third subtract it.
        shuffle_order: Show the two responses in a random order for each vote.
    """
    rng = np.random.default_rng(seed)
    vote_count = item_count * votes_per_item
    # The arrays below have shape [votes].
    item_indices = np.repeat(np.arange(item_count), votes_per_item)
    prompt_indices = item_indices // items_per_prompt
    annotator_indices = _assign_annotators(rng, item_count, annotator_count, votes_per_item)
    annotator_quantiles = (annotator_indices + 0.5) / annotator_count
    is_contested = (rng.random(item_count) < 0.5)[prompt_indices]
    order_signs = rng.choice([1, -1], vote_count) if shuffle_order else np.ones(vote_count)

    majority_signs = rng.choice([1, -1], item_count)[item_indices]
    camp_signs = np.where(is_contested & (annotator_quantiles < minority_fraction), -1, 1)
    accuracies = np.where(is_contested & has_ambiguous_items, 0.6, accuracy)
    first_probabilities = 0.5 + majority_signs * camp_signs * order_signs * (accuracies - 0.5)
    if position_bias_logit:
        item_logits = rng.normal(0, 3, item_count)[item_indices] * order_signs
        bias_logits = position_bias_logit * (annotator_indices % 3 - 1)
        first_probabilities = 1 / (1 + np.exp(-item_logits - bias_logits))

    is_random = annotator_quantiles > 1 - random_fraction
    is_position_biased = annotator_quantiles > 1 - random_fraction - position_biased_fraction
    first_probabilities = np.where(is_position_biased, 0.7 + 0.3 * first_probabilities, first_probabilities)
    first_probabilities = np.where(is_random, 0.5, first_probabilities)

    annotator_names = np.array([f"r{index:03}" for index in range(annotator_count)])
    return pd.DataFrame(
        {
            "item": item_indices,
            "conversation": prompt_indices,
            "model_a": np.where(order_signs > 0, "x", "y"),
            "model_b": np.where(order_signs > 0, "y", "x"),
            "annotator": annotator_names[annotator_indices],
            "winner": np.where(rng.random(vote_count) < first_probabilities, "a", "b"),
        }
    )


def _assign_annotators(
    rng: np.random.Generator, item_count: int, annotator_count: int, votes_per_item: int
) -> np.ndarray:
    """Sample `votes_per_item` distinct annotators for each item. Returns their indices, [votes]."""
    chunks = []
    for start in range(0, item_count, _ITEMS_PER_CHUNK):
        sort_keys = rng.random((min(_ITEMS_PER_CHUNK, item_count - start), annotator_count))
        chunks.append(sort_keys.argpartition(votes_per_item - 1)[:, :votes_per_item].ravel())
    return np.concatenate(chunks)
