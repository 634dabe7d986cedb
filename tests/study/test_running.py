"""Running, resuming and validating a study's stages."""

import json
import shutil
import subprocess
import sys
import time
from pathlib import Path

import pytest
import torch

import preflab
from preflab import PreflabError
from preflab.files import lock_directory
from preflab.study.config import StudySettings
from preflab.study.planning import plan_stages
from tests.files import SUPPORT_PATH
from tests.trainers.helpers import load_weights

STUDY = """
data: data.jsonl
model: {model}
stages:
  curate: {{validation: 0.3, test: 0, language_share: false}}
  sft: {{max_steps: 2}}
  reward: {{max_steps: 2}}
  dpo: {{max_steps: 2}}
  score:
  samples: {{prompts: 2, new_tokens: 3}}
"""
STAGE_NAMES = ["curate", "sft", "reward", "dpo", "score", "samples"]


def write_study(directory, model):
    shutil.copyfile(SUPPORT_PATH, directory / "data.jsonl")
    (directory / "study.yaml").write_text(STUDY.format(model=model))
    return directory / "study.yaml"


def list_executed_stages(config_path, overrides=None, **options):
    stages = preflab.run_study(config_path, config_path.parent / "out", overrides, **options).stages
    return [name for name, stage in stages.items() if not stage.reused]


@pytest.fixture
def config_path(tmp_path, llama):
    return write_study(tmp_path, llama)


@pytest.fixture(scope="module")
def finished_directory(tmp_path_factory, llama):
    directory = tmp_path_factory.mktemp("finished")
    assert list_executed_stages(write_study(directory, llama)) == STAGE_NAMES
    return directory


@pytest.fixture
def finished_config_path(finished_directory, tmp_path):
    """A copy of the finished study, which a test may modify."""
    return shutil.copytree(finished_directory, tmp_path / "copy") / "study.yaml"


def test_unchanged_study_is_reused(finished_config_path):
    assert list_executed_stages(finished_config_path) == []


def test_option_that_does_not_affect_the_result_reruns_nothing(finished_config_path):
    assert list_executed_stages(finished_config_path, {"sft.token_budget": 99}) == []


@pytest.mark.parametrize("is_dry_run", [False, True])
def test_changed_option_reruns_only_dependent_stages(finished_config_path, is_dry_run):
    assert list_executed_stages(finished_config_path, {"dpo.beta": 0.5}, dry_run=is_dry_run) == ["dpo", "samples"]


def test_damaged_artifact_reruns_only_its_stage(finished_config_path):
    (finished_config_path.parent / "out/reward/model.safetensors").write_bytes(b"damaged")
    assert list_executed_stages(finished_config_path) == ["reward"]


def test_changed_data_reruns_every_stage(finished_config_path):
    data_path = finished_config_path.parent / "data.jsonl"
    data_path.write_text(data_path.read_text().replace("Sorry", "Apologies"))
    assert list_executed_stages(finished_config_path) == STAGE_NAMES


def test_results_file_equals_the_printed_json(finished_config_path, run_cli):
    output_directory = finished_config_path.parent / "out"
    printed = run_cli("run", finished_config_path, "-o", output_directory, "--json")
    assert json.loads((output_directory / "results.json").read_text()) == printed


def test_report_shows_the_figures_of_each_stage(finished_directory):
    stages = json.loads((finished_directory / "out/results.json").read_text())["stages"]
    page = (finished_directory / "out/report.html").read_text()
    assert f"{stages['reward']['result']['held_out']['accuracy']['value']:.1%}" in page
    assert all(text in page for text in ("The longer reply wins", "held-out margin", "Duplicates", "Greedy replies"))


def test_report_escapes_the_study_name(finished_config_path):
    list_executed_stages(finished_config_path, {"name": "<script>alert(1)</script>"})
    assert "<script" not in (finished_config_path.parent / "out/report.html").read_text()


def test_killed_study_resumes_to_the_same_weights(llama, tmp_path):
    config_path = tmp_path / "study.yaml"
    config_path.write_text(
        f"data: {SUPPORT_PATH}\nmodel: {llama}\nstages:\n  curate:\n  dpo: {{batch_size: 2, checkpoint_minutes: 0}}\n"
    )
    command = [sys.executable, "-m", "preflab", "run", config_path, "-o", tmp_path / "killed"]
    with subprocess.Popen(command, stderr=subprocess.DEVNULL) as process:
        while process.poll() is None and not list(tmp_path.glob("killed/dpo.partial/checkpoint*")):
            time.sleep(0.01)
        process.kill()
    assert not (tmp_path / "killed/dpo").exists()

    assert preflab.run_study(config_path, tmp_path / "killed").stages["curate"].reused
    preflab.run_study(config_path, tmp_path / "uninterrupted")
    assert torch.equal(load_weights(tmp_path / "killed/dpo"), load_weights(tmp_path / "uninterrupted/dpo"))


@pytest.mark.parametrize(
    ("override", "message"),
    [
        ("dpo.bta=0.2", "Unknown setting 'stages.dpo.bta'. Did you mean 'beta'?"),
        ("dpo.modle=sft", "Did you mean 'model'?"),
        ("modle=x", "Did you mean 'model'?"),
        ("dop.beta=1", "Did you mean 'dpo'?"),
        ("dpo.beta=-1", "'stages.dpo.beta' cannot be '-1'"),
        ("dpo.model=stf", "Did you mean 'sft'?"),
        ("sft.model=dpo", "has to come earlier"),
        ("dpo.model=reward", "gives reward model, and this needs policy"),
        ("dpo.trackers=nosuch", "not installed"),
        ("data=missing.csv", "There is no file at missing.csv"),
        ("data.mpa={a: b}", "Did you mean 'map'?"),
        ("curate.exclude=missing.csv", "There is no file at missing.csv"),
        ("beta", "KEY=VALUE"),
    ],
)
def test_invalid_setting_is_refused_before_any_stage_runs(config_path, tmp_path, run_cli, override, message):
    assert message in run_cli("run", config_path, override, "-o", tmp_path / "out", exit_code=2).err
    assert not (tmp_path / "out").exists()


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("stages:\n  sft:\n  sft:\n", "line 3: .* given twice"),
        ("stages: [", "not valid YAML"),
        ("- a", "not a study"),
        ("stages: &a {sft: *a}", "contains itself"),
        ("stages:\n  ../up: {do: sft}", "cannot be called"),
    ],
)
def test_malformed_config_is_refused_with_its_cause(tmp_path, text, message):
    (tmp_path / "study.yaml").write_text(text)
    with pytest.raises(PreflabError, match=message):
        preflab.run_study(tmp_path / "study.yaml", tmp_path / "out")


def test_exponentially_nested_aliases_are_refused(tmp_path):
    aliases = [f"a{depth}: &a{depth} [*a{depth - 1}, *a{depth - 1}]" for depth in range(1, 60)]
    (tmp_path / "study.yaml").write_text("\n".join(["a0: &a0 [x, x]", *aliases, "stages: {sft: *a59}"]))
    with pytest.raises(PreflabError, match="over 200,000 values"):
        preflab.run_study(tmp_path / "study.yaml", tmp_path / "out")


def test_locked_directory_is_refused(config_path, tmp_path):
    with lock_directory(tmp_path / "locked"), pytest.raises(PreflabError, match="Another run"):
        preflab.run_study(config_path, tmp_path / "locked")


def test_directory_with_a_users_report_is_refused(config_path, tmp_path):
    (tmp_path / "report.html").write_text("written by the user")
    with pytest.raises(PreflabError, match="preflab did not write it"):
        preflab.run_study(config_path, tmp_path)


@pytest.mark.parametrize("prefix", [Path(), Path(preflab.__file__).parent, Path(preflab.__file__).parents[1]])
def test_built_in_constitution_matches_each_stored_form_of_its_path(llama, tmp_path, prefix):
    study = StudySettings(data=str(SUPPORT_PATH), model=str(llama), stages={"judge": {}})
    (stage,) = plan_stages(study, tmp_path)
    assert stage.matches_fingerprint(stage.compute_input_fingerprint(prefix))
