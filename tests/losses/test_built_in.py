"""The formulas and options of the built-in losses."""

import math

import pytest
import torch

from preflab import IpoLoss, PreflabError, SigmoidLoss
from preflab.trainers.settings import DpoSettings


def test_sigmoid_loss_is_the_cross_entropy_of_the_margin():
    margins = torch.tensor([0, math.log(4), math.log(4)])  # sigmoid(ln 4) = 0.8
    losses = SigmoidLoss().compute_loss(margins, torch.zeros(3), torch.tensor([0.3, 1, 0.5]))
    assert losses.tolist() == pytest.approx([math.log(2), -math.log(0.8), -(math.log(0.8) + math.log(0.2)) / 2])


def test_ipo_loss_is_the_expected_squared_error_of_the_gap():
    gaps = torch.tensor([3.0, 3.0, 3.0])  # the target is 1 / (2 * 0.25) = 2
    losses = IpoLoss(beta=0.25).compute_loss(gaps, torch.zeros(3), torch.tensor([1, 0, 0.5]))
    assert losses.tolist() == pytest.approx([(3 - 2) ** 2, (3 + 2) ** 2, (1 + 25) / 2])


@pytest.mark.parametrize("loss_class", [SigmoidLoss, IpoLoss])
def test_label_smoothing_equals_a_soft_label(loss_class):
    rewards = (torch.tensor([1.5]), torch.tensor([0.2]))
    smoothed_loss = loss_class(label_smoothing=0.1).compute_loss(*rewards, torch.tensor([1.0]))
    assert smoothed_loss.item() == pytest.approx(loss_class().compute_loss(*rewards, torch.tensor([0.9])).item())


def test_loss_name_with_options_equals_the_loss_object():
    assert DpoSettings.parse({"loss": "ipo", "beta": "0.2"}) == DpoSettings.parse({"loss": IpoLoss(beta=0.2)})


@pytest.mark.parametrize(
    ("options", "expected"),
    [
        ({}, {"loss": "sigmoid", "beta": 0.1}),
        ({"loss": "ipo", "beta": 0.2, "label_smoothing": 0.1}, {"loss": "ipo", "beta": 0.2, "label_smoothing": 0.1}),
    ],
)
def test_fingerprint_has_the_flat_form_of_stored_models(options, expected):
    values = DpoSettings.parse(options).get_fingerprint_values()
    assert {name: values[name] for name in values.keys() & {"loss", "beta", "label_smoothing"}} == expected


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"loss": "sigmod"}, "Did you mean 'sigmoid'"),
        ({"betta": 0.2}, "Did you mean 'beta'"),
        ({"beta": -1}, "The setting 'stages.dpo.beta' cannot be -1"),
        ({"loss": IpoLoss(beta=0.2), "beta": 0.3}, r"beta=0.3 conflicts with loss=IpoLoss\(beta=0.2"),
        ({"loss": IpoLoss}, "an instance of preflab.PreferenceLoss"),
    ],
)
def test_invalid_loss_option_is_refused(options, message):
    with pytest.raises(PreflabError, match=message):
        DpoSettings.parse(options, key_prefix="stages.dpo.")
