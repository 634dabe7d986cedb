import json
import pickle
import shutil
from pathlib import Path

import msgspec
import pytest
import torch

import preflab
from preflab import PreflabError
from preflab.models.loading.manifest import MANIFEST_FILENAME, Manifest
from preflab.models.loading.merging import MergeResult
from preflab.models.loading.saving import save_model
from preflab.models.loading.source import ModelSource
from preflab.models.loading.weights import load_model, load_renderer, make_trainable

STORED_MANIFEST = Path(__file__).parents[1] / "stored/1/trained/study/reward" / MANIFEST_FILENAME


def read_manifest_json(directory):
    return json.loads((directory / MANIFEST_FILENAME).read_text())


def write_manifest_json(directory, content):
    (directory / MANIFEST_FILENAME).write_text(json.dumps(content))


def test_stored_manifest_round_trips_exactly(tmp_path):
    Manifest.read(STORED_MANIFEST).write(tmp_path)
    assert (tmp_path / MANIFEST_FILENAME).read_bytes() == STORED_MANIFEST.read_bytes()


def test_absent_keys_have_defaults(tmp_path):
    write_manifest_json(tmp_path, {"preflab_format": 1})
    assert Manifest.read(tmp_path / MANIFEST_FILENAME).taught_by == []


def test_value_of_wrong_type_is_reported_as_damage(tmp_path):
    write_manifest_json(tmp_path, {"preflab_format": 1, "taught_by": 3})
    with pytest.raises(PreflabError, match=r"is damaged.*taught_by"):
        Manifest.read(tmp_path / MANIFEST_FILENAME)


def test_third_party_model_has_no_manifest(llama):
    assert not ModelSource.resolve(llama).manifest.exists


@pytest.fixture(scope="module")
def adapter_directory(llama, tmp_path_factory):
    """An adapter whose manifest has keys that this version does not know."""
    directory = tmp_path_factory.mktemp("merge") / "adapter"
    source = ModelSource.resolve(llama)
    model = make_trainable(load_model(source, "policy", torch.float32), "policy", use_lora=True)
    manifest = msgspec.structs.replace(Manifest.read(STORED_MANIFEST), method="sft")
    save_model(model, load_renderer(source), directory, manifest, start=source)
    content = read_manifest_json(directory)
    content["future_key"] = [1, 2]
    content["start"]["future_key"] = "value"
    write_manifest_json(directory, content)
    return directory


@pytest.fixture(scope="module")
def merge_result(adapter_directory):
    return preflab.merge_adapter(adapter_directory, adapter_directory.with_name("merged"))


def test_merge_keeps_every_key_except_those_of_adapter(adapter_directory, merge_result):
    expected = read_manifest_json(adapter_directory)
    del expected["base"], expected["key"]
    assert read_manifest_json(Path(merge_result.output)) == expected


def test_merge_of_third_party_adapter_records_no_training(adapter_directory, tmp_path):
    shutil.copytree(adapter_directory, tmp_path / "adapter", ignore=shutil.ignore_patterns(MANIFEST_FILENAME))
    preflab.merge_adapter(tmp_path / "adapter", tmp_path / "merged")
    assert list(read_manifest_json(tmp_path / "merged")) == ["as_chat", "preflab_format", "config", "versions"]


def test_merge_result_pickles(merge_result):
    assert pickle.loads(pickle.dumps(merge_result)) == merge_result


def test_merge_result_decodes_from_json(merge_result):
    assert msgspec.convert(merge_result.to_dict(), MergeResult) == merge_result


def test_merge_summary_gives_parameter_count(run_cli, adapter_directory, merge_result, tmp_path):
    output = run_cli("merge", adapter_directory, "-o", tmp_path / "merged").out
    assert f"a stand-alone model with {merge_result.parameters:,} parameters" in output
