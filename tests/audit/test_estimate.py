import json
import math
import pickle
from dataclasses import asdict

import msgspec
import pytest

from preflab.files import convert_to_json
from preflab.stats.estimate import Estimate

AVAILABLE = Estimate(value=0.5, low=0.25, high=1.0)
UNAVAILABLE = Estimate.unavailable("there is no data")

for_each_form = pytest.mark.parametrize(
    ("estimate", "json_form"),
    [
        (AVAILABLE, {"value": 0.5, "low": 0.25, "high": 1.0}),
        (UNAVAILABLE, {"value": None, "reason": "there is no data"}),
    ],
)


@for_each_form
def test_json_has_only_the_fields_that_apply(estimate, json_form):
    assert convert_to_json(estimate) == json_form


@for_each_form
def test_asdict_equals_the_json_form(estimate, json_form):
    assert json.loads(json.dumps(asdict(estimate), allow_nan=False)) == json_form


@for_each_form
def test_json_form_decodes(estimate, json_form):
    assert msgspec.convert(json_form, Estimate) == estimate


@pytest.mark.parametrize("estimate", [AVAILABLE, UNAVAILABLE])
def test_estimate_pickles(estimate):
    assert pickle.loads(pickle.dumps(estimate)) == estimate


def test_unavailable_estimate_has_an_unbounded_interval():
    assert (UNAVAILABLE.low, UNAVAILABLE.high) == (-math.inf, math.inf)


def test_map_transforms_the_interval_with_the_value():
    assert AVAILABLE.map(math.log2) == Estimate(value=-1, low=-2, high=0)


def test_map_keeps_an_estimate_unavailable():
    assert UNAVAILABLE.map(math.log2) == UNAVAILABLE
