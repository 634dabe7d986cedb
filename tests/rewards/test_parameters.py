"""The parameters that a user's reward binds, and their effect on its fingerprint and scores."""

import math
from functools import partial

import pytest

import preflab
from preflab.rewards.parsing import parse_reward


def bind_in_closure(parameter):
    parameters = {"scale": parameter}
    return lambda text, record: parameters["scale"]


def bind_in_keyword_default(parameter):
    return lambda text, record, *, scale=parameter: scale


def bind_in_list_default(parameter):
    return lambda text, record, scales=[parameter]: scales[0]


def parse_versioned(function):
    function.version = 1
    return parse_reward(function)


@pytest.mark.parametrize("bind", [bind_in_closure, bind_in_keyword_default, bind_in_list_default])
def test_fingerprint_follows_the_bound_parameter(bind):
    first, equal, other = (parse_versioned(bind(parameter)).compute_fingerprint() for parameter in (1, 1, -1))
    assert first == equal != other


def test_function_with_an_opaque_parameter_is_not_reusable():
    assert not parse_versioned(bind_in_closure(object())).is_reusable


def test_unversioned_function_is_recognised_as_a_teacher_when_rebuilt():
    def compute_provenance(scale):
        return parse_reward(partial(bind_in_keyword_default(0), scale=scale)).compute_provenance()

    assert compute_provenance(2) == compute_provenance(2) != compute_provenance(3)


def create_constant_reward(constant):
    class ConstantReward(preflab.Reward):
        version = 1
        score = constant

        def can_score(self, record):
            return record.prompt != "skip"

        def score_records(self, records):
            assert all(map(self.can_score, records))
            return [self.score for record in records for _ in record.responses]

    return ConstantReward()


def test_fingerprint_follows_a_class_attribute():
    first, equal, other = (create_constant_reward(constant).compute_fingerprint() for constant in (1, 1, 2))
    assert first == equal != other


def test_record_that_cannot_be_scored_gets_nan():
    records = [preflab.Record(prompt=prompt, responses=[preflab.Response("a")]) for prompt in ("skip", "keep")]
    assert create_constant_reward(2).create_scorer()(records) == pytest.approx([math.nan, 2], nan_ok=True)


def test_fingerprint_follows_the_order_of_a_dict():
    first, reordered = (parse_versioned(bind_in_closure(rules)) for rules in ({1: 5, 0: -1}, {0: -1, 1: 5}))
    assert first.compute_fingerprint() != reordered.compute_fingerprint()
