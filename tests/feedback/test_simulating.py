import numpy as np
import pytest
from scipy.special import expit

import preflab
from preflab import Record, Response


@pytest.fixture(scope="module")
def votes():
    """The rewards are 2 and 0, so their standard deviation is 1, and noise=2 is a Gumbel scale of 2."""
    records = [Record(prompt=f"q{index}", responses=[Response("ab"), Response("")]) for index in range(1500)]
    result = preflab.simulate_panel(records, truth=lambda text, _: len(text), noise=2)
    return [*record.votes for record in result.dataset]


def test_votes_follow_the_bradley_terry_model(votes):
    assert np.mean([vote.p for vote in votes]) == pytest.approx(expit((2 - 0) / 2), abs=0.025)


def test_votes_are_marked_as_simulated(votes):
    assert {vote.kind for vote in votes} == {"simulated"}


def test_gold_label_is_the_noiseless_outcome(votes):
    assert {vote.gold for vote in votes} == {1}
