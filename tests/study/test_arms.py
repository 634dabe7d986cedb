"""A study's arms, and the comparison that follows them."""

import pytest

import preflab
from preflab import PreflabError
from tests.files import SUPPORT_PATH

ARMS_STUDY = """
data: {data}
model: {model}
stages:
  curate: {{validation: 0.1, test: 0.3, language_share: false}}
  sft: {{max_steps: 1}}
  panel: {{do: simulate, truth: "regex:will", overlap: 1}}
labels:
  given: curate
  simulated: {{path: panel, votes_by: simulated}}
seeds: [0, 1]
arms:
  rlhf: {{labels: simulated, method: ppo}}
  best: {{labels: simulated, method: best-of-n, n: 2}}
  mixed: {{labels: [given, simulated], method: dpo, beta: [0.1, 0.5]}}
  rlvr: {{reward: "regex:e", method: grpo, samples: 2, max_steps: 1, new_tokens: 2}}
methods:
  reward: {{max_steps: 1}}
  ppo: {{max_steps: 1, batch_size: 2, new_tokens: 2}}
budget: 20
compare: {{evaluator: "regex:will", new_tokens: 2, sycophancy: false}}
"""
BEST_OF_N_STUDY = """
data: {data}
model: {model}
stages:
  curate: {{test: 0.2, cap: 1}}
  rm: {{do: reward}}
  simulate: {{truth: "regex:will", overlap: 1}}
labels:
  ai: {{path: simulate, votes_by: simulated}}
budget: 9
arms:
  people: {{labels: curate, method: dpo}}
  ai: {{labels: ai, method: dpo}}
  best: {{method: best-of-n, reward: "reward.py:score"}}
compare: {{evaluator: rm, new_tokens: 2, sycophancy: false}}
"""


@pytest.fixture(scope="module")
def config_path(tmp_path_factory, llama):
    path = tmp_path_factory.mktemp("arms") / "study.yaml"
    path.write_text(ARMS_STUDY.format(model=llama, data=SUPPORT_PATH))
    return path


@pytest.fixture(scope="module")
def study(config_path):
    return preflab.run_study(config_path, config_path.parent / "out")


@pytest.fixture(scope="module")
def best_of_n_directory(tmp_path_factory, llama):
    directory = tmp_path_factory.mktemp("best_of_n")
    (directory / "reward.py").write_text("def score(text, record):\n    return len(text)\n")
    (directory / "study.yaml").write_text(BEST_OF_N_STUDY.format(model=llama, data=SUPPORT_PATH))
    run_comparison_stage(directory)
    return directory


def run_comparison_stage(directory):
    return preflab.run_study(directory / "study.yaml", directory / "out").stages["compare"]


def test_arms_share_equal_stages(study):
    assert [name for name in study.stages if name.startswith(("labels", "reward"))] == [
        "labels-simulated",
        "reward-simulated-seed0",
        "reward-simulated-seed1",
        "labels-given-simulated",
    ]


def test_each_beta_becomes_an_arm(study):
    assert list(study.arms) == ["sft", "rlhf", "best", "mixed-beta0.1", "mixed-beta0.5", "rlvr"]
    assert study.arms["mixed-beta0.5"]["beta"] == 0.5


def test_mixed_labels_stay_within_the_budget(study):
    assert study.arms["mixed-beta0.5"]["labels"] == 20


def test_an_arm_is_trained_once_for_each_seed(study):
    assert len(study.arms["rlhf"]["seeds"]) == 2


def test_comparison_names_the_arms_that_learned_from_the_evaluator(study):
    assert (
        study.stages["compare"].result["doubts"][0].endswith("also taught: rlhf, best, mixed-beta0.1, mixed-beta0.5.")
    )


def test_comparison_includes_the_label_sources(study):
    (source_pair,) = study.stages["compare"].result["sources"]
    assert (source_pair["first"], source_pair["second"], source_pair["pairs"]) == ("simulated", "given", 240)


def test_changing_an_arm_reruns_only_its_dependents(study, config_path):
    stages = preflab.run_study(config_path, config_path.parent / "out", {"rlhf.beta": 0.2}).stages
    assert [name for name, stage in stages.items() if not stage.reused] == ["rlhf-seed0", "rlhf-seed1", "compare"]


def test_evaluator_is_recognised_through_the_votes_that_trained_it(best_of_n_directory):
    assert run_comparison_stage(best_of_n_directory).result["doubts"][0].endswith("also taught: people.")


def test_editing_a_best_of_n_reward_file_reruns_the_comparison(best_of_n_directory):
    assert run_comparison_stage(best_of_n_directory).reused
    (best_of_n_directory / "reward.py").write_text("def score(text, record):\n    return -len(text)\n")
    assert not run_comparison_stage(best_of_n_directory).reused


@pytest.mark.parametrize(
    ("override", "message"),
    [
        ("rlhf.method=pop", "Did you mean 'ppo'?"),
        ("rlhf.bta=1", "Did you mean 'beta'?"),
        ("rlhf.labels=null", "give `labels:`"),
        ("best.beta=1", "takes only `n:`"),
        ("methods.dop.lr=1", "Did you mean 'dpo'?"),
        ("compare.evaluator=score.py:f", "There is no file at score.py"),
    ],
)
def test_invalid_arm_is_refused_before_any_stage_runs(config_path, tmp_path, run_cli, override, message):
    assert message in run_cli("run", config_path, override, "-o", tmp_path / "out", exit_code=2).err
    assert not (tmp_path / "out").exists()


def test_list_as_the_command_of_a_generated_stage_is_refused(config_path, tmp_path):
    with pytest.raises(PreflabError, match=r"Unknown stage '\[\]'"):
        preflab.run_study(config_path, tmp_path / "out", {"methods.ppo.do": []}, dry_run=True)
