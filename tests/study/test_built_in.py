"""The studies that come with preflab, on tiny models."""

import pytest

import preflab
from preflab.files import get_resource_directory
from tests.files import SUPPORT_PATH, write_jsonl


@pytest.fixture(scope="module")
def demo_directory(tmp_path_factory):
    return tmp_path_factory.mktemp("demo")


@pytest.fixture(scope="module")
def quick_demo(demo_directory):
    return preflab.run_demo(demo_directory, quick=True)


def test_quick_demo_compares_every_arm(quick_demo):
    assert list(quick_demo.arms) == ["sft", "rlhf", "dpo", "rlaif"]
    assert all(0 < quick_demo.arms[name]["win_rate"]["low"] < 1 for name in ("rlhf", "dpo", "rlaif"))


def test_quick_demo_names_the_arms_that_learned_from_the_evaluator(quick_demo):
    assert quick_demo.stages["compare"].result["doubts"][0].endswith("also taught: rlhf, dpo.")


def test_quick_demo_says_on_every_page_that_the_panel_is_simulated(quick_demo, demo_directory):
    pages = [path.read_text() for path in demo_directory.rglob("*.html")]
    assert len(pages) == 4
    assert all("panel is simulated" in page and "its truth is also the evaluator" in page for page in pages)


def test_quick_demo_is_resumed_from_the_command_line(quick_demo, demo_directory, run_cli):
    stages = run_cli("demo", "--quick", "-o", demo_directory, "--json")["stages"]
    assert all(stage["reused"] for stage in stages.values())


@pytest.mark.parametrize(("study_name", "arm_count"), [("instructgpt", 3), ("comparison", 5)])
def test_gpu_study_runs_with_a_tiny_model(study_name, arm_count, server, llama, tmp_path):
    server.answer = lambda request: "AB"[request["seed"] % 2]
    overrides = {
        "data": SUPPORT_PATH,
        "model": llama,
        "curate.test": 0.2,
        "compare.evaluator": "judge:other",
        "compare.judge_url": server.url,
        "compare.new_tokens": 2,
        "methods.reward.max_steps": 1,
        "methods.ppo.max_steps": 1,
        "methods.ppo.new_tokens": 2,
        "methods.ppo.batch_size": 4,
        "methods.ppo.max_length": 128,
    }
    if study_name == "instructgpt":
        overrides["sft.max_steps"] = 1
        overrides["ppo-ptx.pretraining"] = write_jsonl(tmp_path / "text.jsonl", [{"text": "The sky is blue"}])
    else:
        overrides |= {"judge.model": "m", "judge.base_url": server.url, "methods.dpo.max_steps": 1}
    result = preflab.run_study(study_name, tmp_path / "out", overrides)
    assert len(result.arms) == arm_count
    assert not result.stages["compare"].result["doubts"]


def test_oasst_study_runs_from_the_raw_file(real_data_directory, llama, tmp_path):
    overrides = {"data": real_data_directory / "oasst/en-validation.jsonl.gz", "model": llama, "samples.new_tokens": 2}
    overrides |= {f"{stage_name}.max_steps": 2 for stage_name in ("sft", "reward", "dpo")}
    stages = preflab.run_study("oasst", tmp_path, overrides).stages
    assert stages["curate"].result["read"] == 751
    assert 0.5 < stages["reward"].result["held_out"]["longer_wins"]["value"] < 0.8


def test_configs_lists_every_kind_of_config(run_cli):
    assert {"demo", "constitutions/general", "accelerate/fsdp"} < set(run_cli("configs").out.split())


def test_copied_config_comes_with_its_data(tmp_path):
    preflab.copy_config("demo", tmp_path / "copy.yaml")
    assert (tmp_path / "reviews.jsonl").read_bytes() == (get_resource_directory("data") / "reviews.jsonl").read_bytes()


def test_copied_config_is_a_valid_study(tmp_path, run_cli):
    run_cli("configs", "demo", "-o", tmp_path / "copy.yaml")
    assert "rlaif: ppo will run" in run_cli("run", tmp_path / "copy.yaml", "--dry-run", "-o", tmp_path / "out").out


def test_copy_does_not_replace_an_existing_file(tmp_path, run_cli):
    (tmp_path / "copy.yaml").write_text("edited")
    assert "exists" in run_cli("configs", "demo", "-o", tmp_path / "copy.yaml", exit_code=2).err
