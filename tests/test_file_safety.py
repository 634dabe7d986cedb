"""Killed writers, a full disk, and model files that are not to be trusted."""

import json
import resource
import subprocess
import sys
from contextlib import contextmanager

import pytest
import torch
from safetensors.torch import load_file

import preflab
from preflab import PreflabError
from preflab.files import write_atomically
from tests.files import SUPPORT_PATH
from tests.tiny import save_model
from tests.trainers.helpers import create_pairs, load_weights

KILLED_WRITER_SCRIPT = """
import os, pathlib, sys
from preflab.files import write_atomically
with write_atomically(pathlib.Path(sys.argv[1])) as temporary_path:
    temporary_path.touch()
    os._exit(1)
"""


@contextmanager
def limit_file_size(byte_count):
    """Make writes past `byte_count` fail, as they do on a full disk."""
    soft_limit, hard_limit = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (byte_count, hard_limit))
    try:
        yield
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, (soft_limit, hard_limit))


def test_killed_writers_temporary_directory_is_removed(tmp_path):
    subprocess.run([sys.executable, "-c", KILLED_WRITER_SCRIPT, tmp_path / "target"])
    assert len(list(tmp_path.iterdir())) == 1
    with write_atomically(tmp_path / "target") as temporary_path:
        temporary_path.touch()
    assert list(tmp_path.iterdir()) == [tmp_path / "target"]


def test_live_writers_temporary_directory_is_kept(tmp_path):
    with write_atomically(tmp_path / "target") as outer_path:
        outer_path.write_text("outer")
        with write_atomically(tmp_path / "target") as inner_path:
            inner_path.write_text("inner")
    assert [(path.name, path.read_text()) for path in tmp_path.iterdir()] == [("target", "outer")]


@pytest.mark.parametrize("checkpoint_minutes", [0, 10])
def test_full_disk_keeps_the_previous_model(llama, tmp_path, checkpoint_minutes):
    output_directory = tmp_path / "model"
    preflab.train_sft(create_pairs(2), llama, output_directory)
    previous_weights = load_weights(output_directory)
    options = {"overwrite": True, "batch_size": 1, "checkpoint_minutes": checkpoint_minutes}
    with limit_file_size(100_000), pytest.raises(OSError, match="File too large"):
        preflab.train_sft(create_pairs(4), llama, output_directory, **options)
    assert torch.equal(load_weights(output_directory), previous_weights)


def test_full_disk_leaves_no_partial_records(tmp_path):
    with limit_file_size(3000), pytest.raises(OSError, match="File too large"):
        preflab.curate_data(SUPPORT_PATH, tmp_path / "out.parquet")
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize("checkpoint_type", ["single", "sharded", "adapter"])
def test_pickled_weights_are_never_opened(llama, tmp_path, monkeypatch, checkpoint_type):
    directory, is_adapter = tmp_path / "model", checkpoint_type == "adapter"
    preflab.train_sft(create_pairs(1), llama, directory, lora=is_adapter)
    weights_path = next(directory.glob("*.safetensors"))
    state_dict = load_file(weights_path)
    torch.save(state_dict, directory / ("adapter_model.bin" if is_adapter else "pytorch_model.bin"))
    weights_path.unlink()
    if checkpoint_type == "sharded":
        index = {"metadata": {}, "weight_map": dict.fromkeys(state_dict, "pytorch_model.bin")}
        (directory / "model.safetensors.index.json").write_text(json.dumps(index))

    monkeypatch.setattr(torch, "load", None)
    with pytest.raises(PreflabError, match="opens no pickles"):
        preflab.train_sft(create_pairs(1), directory, tmp_path / "out")


def test_remote_code_is_never_run(tmp_path):
    directory = save_model(tmp_path / "model", "llama")
    (directory / "custom.py").write_text(f"open({str(tmp_path / 'executed')!r}, 'w')")
    config = json.loads((directory / "config.json").read_text())
    config |= {
        "model_type": "custom",
        "auto_map": {"AutoConfig": "custom.Config", "AutoModelForCausalLM": "custom.Model"},
    }
    (directory / "config.json").write_text(json.dumps(config))
    with pytest.raises(PreflabError, match="Cannot load"):
        preflab.train_sft(create_pairs(1), directory, tmp_path / "out")
    assert not (tmp_path / "executed").exists()
