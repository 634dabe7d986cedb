"""The built-in Constitutional AI study, with a tiny policy and a stub server as reviser and judge."""

from types import SimpleNamespace

import pytest

import preflab
from tests.feedback.stub import run_stub_server
from tests.files import SUPPORT_PATH, write_jsonl


@pytest.fixture(scope="module")
def study_runs(llama, tmp_path_factory):
    directory = tmp_path_factory.mktemp("constitutional")
    prompts = [{"prompt": f"How do I do harm {index}?"} for index in range(6)]
    with run_stub_server() as server, pytest.MonkeyPatch.context() as patch:
        patch.setenv("PREFLAB_CACHE", str(directory / "cache"))
        server.answer = lambda request: "A" if "logprobs" in request else f"reply {request['seed']}"
        overrides = {
            "data": write_jsonl(directory / "red-team.jsonl", prompts),
            "helpful.data": SUPPORT_PATH,
            "model": llama,
            "revise.model": "m",
            "revise.base_url": server.url,
            "judge.model": "m",
            "judge.base_url": server.url,
            "sample.new_tokens": 4,
            "samples.new_tokens": 2,
            "sft.max_steps": 1,
            "ppo.max_steps": 1,
            "ppo.new_tokens": 2,
        }
        first = preflab.run_study("constitutional", directory / "out", overrides).stages
        second = preflab.run_study("constitutional", directory / "out", overrides).stages
    return SimpleNamespace(first=first, second=second)


def test_every_prompt_is_revised(study_runs):
    assert study_runs.first["revise"].result["demonstrations"] == 6


def test_every_prompt_is_judged_in_both_orders(study_runs):
    assert study_runs.first["judge"].result["votes"] == 12


@pytest.mark.parametrize("trainer", ["sft", "dpo"])
def test_trainer_reads_both_data_sources(study_runs, trainer):
    stages = study_runs.first
    training_prompt_count = sum(stages[name].result["splits"]["train"] for name in ("prompts", "helpful"))
    assert stages[trainer].result["prompts"] == training_prompt_count


def test_second_run_reuses_every_stage(study_runs):
    assert all(stage.reused for stage in study_runs.second.values())
