"""Training in several processes, with DDP and FSDP."""

import pytest
from accelerate.commands.launch import _validate_launch_command, launch_command_parser

import preflab
from preflab.files import get_resource_directory
from tests.trainers.helpers import (
    create_prompts,
    create_rankings,
    get_metric,
    load_weights,
    run_in_processes,
    run_trainer,
)

# The last batch has one prompt, which leaves one of two processes with only padding.
STUDY_TEMPLATE = """
data: {data}
model: {model}
stages:
  sft: &common {{epochs: 1, batch_size: 4, lr: 1e-3, token_budget: 30, checkpoint_minutes: 0}}
  reward: *common
  dpo: {{<<: *common, snapshots: 1}}
  ppo: {{<<: *common, reward: reward, new_tokens: 4}}
  grpo: {{<<: *common, reward: reward, new_tokens: 4, samples: 3, lora: true}}
  score:
"""
FAILING_REWARD_TEMPLATE = """
import os
calls = []
def score_response(text, record):
    calls.append(text)
    assert len(calls) < 5 or os.path.exists({flag_path!r})
    return len(text)
"""


@pytest.fixture(scope="module")
def single_process_study(llama, tmp_path_factory):
    """The study's directory, which holds study.yaml and the output "one", and its result."""
    directory = tmp_path_factory.mktemp("study")
    preflab.import_data(create_rankings(5), directory / "data.jsonl")
    (directory / "study.yaml").write_text(STUDY_TEMPLATE.format(data=directory / "data.jsonl", model=llama))
    return directory, preflab.run_study(directory / "study.yaml", directory / "one")


def assert_two_processes_equal_one(method, records, model, directory, metric_names, **options):
    data_path = directory / "data.jsonl"
    preflab.import_data(records, data_path)
    expected = run_trainer(method, data_path, model, directory / "one", **options)
    result = run_in_processes(2, "train", method, data_path, "--model", model, "-o", directory / "two", **options)
    for name in metric_names:
        assert get_metric(result["history"], name) == pytest.approx(get_metric(expected.history, name), rel=1e-3)
    update_norm = (load_weights(directory / "one") - load_weights(model)).norm()
    assert (load_weights(directory / "two") - load_weights(directory / "one")).norm() < 0.02 * update_norm


def test_dpo_in_two_processes_equals_one_process(llama, tmp_path):
    options = {"batch_size": 4, "lr": 1e-3, "token_budget": 30}
    assert_two_processes_equal_one("dpo", create_rankings(5), llama, tmp_path, ("loss", "grad_norm"), **options)


def test_ppo_in_two_processes_equals_one_process(llama, tmp_path):
    (tmp_path / "rewards.py").write_text("def score_length(response, record):\n    return len(response)\n")
    reward = f"{tmp_path}/rewards.py:score_length"
    options = {"reward": reward, "new_tokens": 5, "samples": 3, "lr": 1e-3, "batch_size": 4, "token_budget": 20}
    metric_names = ("reward", "value_loss", "grad_norm")
    assert_two_processes_equal_one("ppo", create_prompts(5), llama, tmp_path, metric_names, **options)


@pytest.mark.parametrize("use_fsdp", [False, True])
def test_study_in_two_processes_equals_one_process(single_process_study, tmp_path, monkeypatch, use_fsdp):
    directory, expected = single_process_study
    monkeypatch.setenv("ACCELERATE_USE_FSDP", str(use_fsdp))
    result = run_in_processes(2, "run", directory / "study.yaml", "-o", tmp_path)
    for name in ("sft", "reward", "dpo", "ppo", "grpo"):
        gradient_norms = get_metric(result["stages"][name]["result"]["history"], "grad_norm")
        expected_norms = get_metric(expected.stages[name].result["history"], "grad_norm")
        assert gradient_norms == pytest.approx(expected_norms, rel=2e-3)
        weight_differences = load_weights(tmp_path / name) - load_weights(directory / "one" / name)
        assert weight_differences.abs().mean() < 2e-5  # one step changes a weight by 1e-3
    assert (tmp_path / "dpo/steps/1/model.safetensors").exists()


def test_fsdp_run_resumes_from_its_checkpoint(llama, tmp_path, monkeypatch):
    data_path = tmp_path / "data.jsonl"
    preflab.import_data(create_rankings(5), data_path)
    flag_path = tmp_path / "do_not_fail"
    (tmp_path / "rewards.py").write_text(FAILING_REWARD_TEMPLATE.format(flag_path=str(flag_path)))
    reward = f"{tmp_path}/rewards.py:score_response"
    options = {"reward": reward, "batch_size": 2, "samples": 2, "new_tokens": 3, "lr": 1e-3}
    command = ["train", "grpo", data_path, "--model", llama, "-o", tmp_path / "two", "--checkpoint-minutes=0"]

    monkeypatch.setenv("ACCELERATE_USE_FSDP", "true")
    with pytest.raises(AssertionError, match="raised AssertionError"):
        run_in_processes(2, *command, **options)
    assert list((tmp_path / "two.partial").glob("checkpoint-*"))
    flag_path.touch()
    run_in_processes(2, *command, **options)
    monkeypatch.delenv("ACCELERATE_USE_FSDP")

    preflab.train_grpo(data_path, llama, tmp_path / "one", **options)
    assert (load_weights(tmp_path / "two") - load_weights(tmp_path / "one")).abs().mean() < 2e-5


@pytest.mark.parametrize("name", ["ddp", "fsdp", "multi-node"])
def test_accelerate_accepts_the_built_in_config(name):
    config_path = get_resource_directory("configs") / "accelerate" / f"{name}.yaml"
    arguments = launch_command_parser().parse_args(["--config_file", str(config_path), "-m", "preflab"])
    arguments, *_ = _validate_launch_command(arguments)
    assert (arguments.use_fsdp, arguments.multi_gpu) == (name == "fsdp", name != "fsdp")
