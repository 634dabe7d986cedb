import pytest
import torch

from preflab.models.device import DeviceConfig
from preflab.models.loading.source import ModelSource
from preflab.models.precision import select_device_config


@pytest.fixture(autouse=True)
def bfloat16_device(monkeypatch):
    monkeypatch.setattr(DeviceConfig, "detect", lambda _: DeviceConfig(torch.device("cpu"), torch.bfloat16))


def test_auto_precision_is_float32_for_pythia():
    assert select_device_config(ModelSource.resolve("EleutherAI/pythia-14m"), "auto").dtype == torch.float32


def test_auto_precision_is_bfloat16_for_well_scaled_model(llama):
    assert select_device_config(ModelSource.resolve(llama), "auto").dtype == torch.bfloat16


def test_explicit_precision_is_kept():
    assert select_device_config(ModelSource.resolve("EleutherAI/pythia-14m"), "bfloat16").dtype == torch.bfloat16
