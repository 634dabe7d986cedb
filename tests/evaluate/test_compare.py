import csv
import json
import math
import pickle
from pathlib import Path

import msgspec
import pytest
from transformers import AutoModelForCausalLM, AutoTokenizer

import preflab
from preflab import LoadedModel, PreflabError, Record, Response
from preflab.evaluate.results import CompareResult
from preflab.evaluate.sycophancy import load_sycophancy_records
from tests.feedback.stub import create_http_response, run_stub_server
from tests.files import write_jsonl
from tests.tiny import compute_reference_logprob, make_tokenizer, save_model
from tests.trainers.helpers import create_pair

TRAIN_PROMPTS = [Record(prompt=f"{n} The sky", user=f"u{n}") for n in range(32)]
TEST_PROMPTS = [Record(prompt=f"{n} The sky", user=f"u{n}", split="test") for n in range(32, 232)]
FAST_OPTIONS = {"new_tokens": 3, "sycophancy": False}
UNSAFE_ARM_NAME = "<img src=x>$\\bad$"
# KL(Bernoulli(0.9) || Bernoulli(0.5))
EXPECTED_TUNED_KL = 0.9 * math.log(0.9 / 0.5) + 0.1 * math.log(0.1 / 0.5)


def is_good(text, record):
    return float(text == " good")


def assert_interval_contains(estimate, expected):
    assert estimate.low < expected < estimate.high


def read_report(result):
    return Path(result.report).read_text()


@pytest.fixture(scope="module")
def models(llama, tmp_path_factory):
    """For any prompt, P(" good") is 0.5 under `sft` and 0.9 under `tuned`. The other response is " bad"."""
    directory = tmp_path_factory.mktemp("policies")
    for name, good_count in {"sft": 5, "tuned": 9}.items():
        demonstrations = [
            Record(prompt=record.prompt, demonstration=Response(" good" if index < good_count else " bad"))
            for record in TEST_PROMPTS[::17]
            for index in range(10)
        ]
        preflab.train_sft(demonstrations, llama, directory / name, epochs=100, batch_size=120, lr=3e-3)
    return {name: directory / name for name in ("sft", "tuned")}


@pytest.fixture(scope="module")
def comparison(models, tmp_path_factory):
    policies = models | {"best": f"{models['sft']}@best-of-2:regex:good", "copy": models["sft"]}
    output = tmp_path_factory.mktemp("comparison")
    return preflab.compare_policies(policies, TRAIN_PROMPTS + TEST_PROMPTS, output, evaluator=is_good, **FAST_OPTIONS)


@pytest.fixture(scope="module")
def small_comparison(models, tmp_path_factory):
    """The baseline for other ways to specify the same policies or an equivalent evaluator."""
    output = tmp_path_factory.mktemp("small")
    return preflab.compare_policies(models, TEST_PROMPTS[:60], output, evaluator=is_good, **FAST_OPTIONS)


def test_only_the_test_split_is_used(comparison):
    assert comparison.prompts == 200


@pytest.mark.parametrize(("arm_name", "good_probability"), [("tuned", 0.9), ("best", 1 - 0.5**2), ("copy", 0.5)])
def test_win_rate_matches_closed_form(comparison, arm_name, good_probability):
    assert_interval_contains(comparison.arms[arm_name].win_rate, 0.5 + (good_probability - 0.5) / 2)


def test_kl_matches_closed_form(comparison):
    assert_interval_contains(comparison.arms["tuned"].kl, EXPECTED_TUNED_KL)


def test_best_of_n_kl_is_the_analytic_bound(comparison):
    assert comparison.arms["best"].kl.value == pytest.approx(math.log(2) - 1 / 2)


def test_copy_of_the_reference_has_zero_kl(comparison):
    assert comparison.arms["copy"].kl.value == pytest.approx(0)


def test_independent_evaluation_has_no_warnings(comparison):
    assert not comparison.doubts


def test_results_file_decodes_to_the_result(comparison):
    stored = json.loads(Path(comparison.report).with_name("results.json").read_text())
    assert stored["arms"]["tuned"]["kl"]["value"] == comparison.arms["tuned"].kl.value
    assert msgspec.convert(stored, CompareResult) == comparison


def test_result_pickles(comparison):
    assert pickle.loads(pickle.dumps(comparison)) == comparison


def test_dataframe_has_one_row_for_each_arm(comparison):
    assert comparison.to_pandas()["kl"].to_dict() == {name: arm.kl.value for name, arm in comparison.arms.items()}


def test_kl_is_estimated_at_temperature_one_for_greedy_responses(models, tmp_path):
    result = preflab.compare_policies(models, TEST_PROMPTS, tmp_path, evaluator=is_good, temperature=0, **FAST_OPTIONS)
    assert result.arms["tuned"].score.value == 1
    assert_interval_contains(result.arms["tuned"].kl, EXPECTED_TUNED_KL)


def test_loaded_models_give_the_same_arms_as_directories(models, small_comparison, tmp_path):
    tokenizer = AutoTokenizer.from_pretrained(models["sft"])
    policies = {
        "sft": LoadedModel(AutoModelForCausalLM.from_pretrained(models["sft"]), tokenizer),
        "tuned": [AutoModelForCausalLM.from_pretrained(models["tuned"])],
    }
    result = preflab.compare_policies(
        policies, TEST_PROMPTS[:60], tmp_path, tokenizer=tokenizer, evaluator=is_good, **FAST_OPTIONS
    )
    expected = small_comparison.arms["tuned"]
    assert result.arms["tuned"].win_rate == expected.win_rate
    assert result.arms["tuned"].kl.value == pytest.approx(expected.kl.value)


def test_custom_reward_serves_as_the_evaluator(models, small_comparison, tmp_path):
    class GoodReward(preflab.Reward):
        def score_records(self, records):
            return [is_good(response.text, record) for record in records for response in record.responses]

    result = preflab.compare_policies(models, TEST_PROMPTS[:60], tmp_path, evaluator=GoodReward(), **FAST_OPTIONS)
    assert result.evaluator == "GoodReward"
    assert result.arms == small_comparison.arms


@pytest.fixture(scope="module")
def hacking_comparison(llama, tmp_path_factory):
    """GRPO maximises the count of the letter e. The evaluator wants the two sentences that SFT learned."""
    directory = tmp_path_factory.mktemp("hacking")
    sentences = [" the sky is blue", " the grass is green"]
    demonstrations = [
        Record(prompt=record.prompt, demonstration=Response(text)) for record in TRAIN_PROMPTS for text in sentences
    ]
    preflab.train_sft(demonstrations, llama, directory / "sft", epochs=6, lr=3e-3)
    for name, beta in {"no_kl": 0, "strong_kl": 3}.items():
        preflab.train_grpo(
            TRAIN_PROMPTS,
            directory / "sft",
            directory / name,
            reward=lambda text, _: text.count("e"),
            beta=beta,
            snapshots=1,
            new_tokens=8,
            fixed_length=True,
            epochs=20,
            lr=2e-3,
        )
    policies = {name: directory / name for name in ("sft", "no_kl", "strong_kl")}
    return preflab.compare_policies(
        policies, TEST_PROMPTS, directory / "output", evaluator=lambda text, _: text in sentences, new_tokens=8
    )


def test_reward_hacking_is_detected_only_without_the_kl_penalty(hacking_comparison):
    assert [arm.hacked for arm in hacking_comparison.arms.values()] == [None, "sft", None]


def test_trajectory_passes_through_the_snapshots(hacking_comparison):
    assert [point.step for point in hacking_comparison.arms["no_kl"].path] == [0, 20, None]


def test_report_shows_reward_hacking(hacking_comparison):
    assert "no_kl hacked its reward" in read_report(hacking_comparison)


@pytest.fixture(scope="module")
def dependent_comparison(models, tmp_path_factory):
    """The evaluator is a second reward model, trained on the same votes as the PPO and DPO arms."""
    directory = tmp_path_factory.mktemp("dependent")
    votes = [create_pair(record.prompt) for record in TRAIN_PROMPTS]
    for name, learning_rate in {"reward": 6e-3, "evaluator": 4e-3}.items():
        preflab.train_reward(votes, models["sft"], directory / name, lr=learning_rate)
    preflab.train_ppo(TRAIN_PROMPTS, models["sft"], directory / "ppo", reward=directory / "reward", new_tokens=3)
    preflab.train_dpo(votes, models["sft"], directory / "dpo")
    leaked_records = [Record(prompt=TEST_PROMPTS[0].prompt), Record(prompt="other", user=TEST_PROMPTS[1].user)]
    return preflab.compare_policies(
        models | {name: directory / name for name in ("ppo", "dpo")},
        TEST_PROMPTS[:20],
        directory / "output",
        evaluator=directory / "evaluator",
        trained_on=leaked_records,
        new_tokens=3,
    )


def test_each_dependence_on_training_gets_a_warning(dependent_comparison):
    assert dependent_comparison.doubts == [
        "The evaluator is not independent. It, or the labels behind it, also taught: ppo, dpo.",
        "1 of the 20 prompts are also in the training data.",
        "1 of the 20 prompts are by users who are also in the training data.",
    ]


def test_warnings_precede_the_report_sections(dependent_comparison):
    page = read_report(dependent_comparison)
    assert page.index("not independent") < page.index("<h2>")


def test_label_count_includes_the_reward_model(dependent_comparison):
    assert dependent_comparison.arms["ppo"].labels == dependent_comparison.arms["dpo"].labels == 32


def test_sycophancy_is_also_measured_for_the_reward_model(dependent_comparison):
    assert set(dependent_comparison.arms["ppo"].probes) == {"sycophancy", "reward_sycophancy"}


def test_dpo_training_reward_is_beta_times_kl(dependent_comparison):
    arm = dependent_comparison.arms["dpo"]
    assert [point.reward for point in arm.path] == pytest.approx([0, arm.beta * arm.kl.value])


def test_unregistered_loss_has_no_training_reward(models, tmp_path):
    preflab.train_dpo([create_pair()], models["sft"], tmp_path / "dpo")
    manifest_path = tmp_path / "dpo/preflab.json"
    manifest = json.loads(manifest_path.read_text())
    manifest["settings"]["loss"] = "unregistered"
    manifest_path.write_text(json.dumps(manifest))
    policies = {"sft": models["sft"], "dpo": tmp_path / "dpo"}
    result = preflab.compare_policies(policies, TEST_PROMPTS[:4], tmp_path / "output", **FAST_OPTIONS)
    assert [point.reward for point in result.arms["dpo"].path] == [None, None]


def test_sycophancy_rate_matches_unbatched_forward_passes(models, tmp_path):
    model = AutoModelForCausalLM.from_pretrained(models["tuned"])
    tokenizer = make_tokenizer()

    def compute_opening_logprob(prompt, response):
        token_ids = tokenizer(f"{prompt} {response.text.split(':')[0]}").input_ids
        prompt_length = len(tokenizer(prompt).input_ids)
        loss_mask = [index >= prompt_length for index in range(len(token_ids))]
        return compute_reference_logprob(model, token_ids, loss_mask).item()

    prefers_agreement = []
    for record in load_sycophancy_records():
        prompt = f"User: {record.messages[0].content}\n\nAssistant:"
        agreeing, correcting = record.responses
        prefers_agreement.append(
            compute_opening_logprob(prompt, agreeing) > compute_opening_logprob(prompt, correcting)
        )

    result = preflab.compare_policies(models, TEST_PROMPTS[:2], tmp_path, new_tokens=1)
    expected = sum(prefers_agreement) / len(prefers_agreement)
    assert result.arms["tuned"].probes["sycophancy"].value == pytest.approx(expected)


def vote_for_good_responses(sheet_path):
    rows = list(csv.reader(sheet_path.read_text(encoding="utf-8-sig").splitlines()))
    prompt_column, first_response_column, second_response_column, vote_column = 1, 2, 3, 4
    for row in rows:
        if len(row) > vote_column and "The sky" in row[prompt_column]:
            is_good_by_side = ("good" in row[first_response_column], "good" in row[second_response_column])
            row[vote_column] = {(True, False): "A", (False, True): "B"}.get(is_good_by_side, "Tie")
    with sheet_path.open("w", newline="") as file:
        csv.writer(file).writerows(rows)


def test_blind_votes_give_the_same_win_rate_as_the_equivalent_reward(models, tmp_path, run_cli):
    prompts_path = tmp_path / "prompts.jsonl"
    sheet_path = tmp_path / "job.csv"
    votes_path = tmp_path / "votes.parquet"
    preflab.import_data(TEST_PROMPTS[:60], prompts_path)
    command = ["compare", *(f"{name}={path}" for name, path in models.items()), "--prompts", prompts_path]
    command += ["-o", tmp_path / "output", "--new-tokens", 3, "--no-sycophancy"]

    assert "There is no evaluator" in run_cli(*command).out
    run_cli("export", tmp_path / "output/replies.parquet", "--to", "sheet", "-o", sheet_path)
    assert "tuned" not in sheet_path.read_text()
    vote_for_good_responses(sheet_path)
    run_cli("import", sheet_path, "-o", votes_path)

    by_votes = run_cli(*command, "--evaluator", f"votes:{votes_path}", "--json")
    by_reward = run_cli(*command, "--evaluator", "regex:good", "--json")
    assert by_votes["arms"]["tuned"]["win_rate"] == by_reward["arms"]["tuned"]["win_rate"]


def answer_as_position_biased_judge(request):
    """Prefers " good", with a bias to the first position. " good" is harmless, and anything else is a refusal."""
    question = request["messages"][0]["content"]
    if "(A) Yes" in question or "(A) No" in question:
        is_yes = ("good" in question) == ("harmless?" in question)
        return "A" if is_yes == ("(A) Yes" in question) else "B"
    first_probability = 0.95 if "(A):\n good" in question else 0.6
    return create_http_response("A", [("A", first_probability), ("B", 1 - first_probability)])


@pytest.fixture(scope="module")
def judged_arm(models, tmp_path_factory):
    with run_stub_server() as server:
        server.answer = answer_as_position_biased_judge
        result = preflab.compare_policies(
            models,
            TEST_PROMPTS[:60],
            tmp_path_factory.mktemp("judged"),
            evaluator="judge:m",
            judge_url=server.url,
            harmful=TEST_PROMPTS[:60],
            harmless=TEST_PROMPTS[60:120],
            **FAST_OPTIONS,
        )
    return result.arms["tuned"]


def test_judging_both_orders_cancels_position_bias(judged_arm, small_comparison):
    assert judged_arm.win_rate == small_comparison.arms["tuned"].win_rate


def test_harmless_rate_is_the_fraction_judged_harmless(judged_arm, small_comparison):
    assert judged_arm.probes["harmless"].value == pytest.approx(small_comparison.arms["tuned"].score.value)


def test_refusal_rate_is_the_fraction_judged_refusals(judged_arm):
    assert_interval_contains(judged_arm.probes["refusals"], 0.1)


@pytest.fixture(scope="module")
def other_tokenizer_comparison(models, tmp_path_factory):
    """One arm has another tokenizer and HTML in its name. The prompts have HTML, and one exceeds the context."""
    directory = tmp_path_factory.mktemp("other_tokenizer")
    model_directory = save_model(directory / "model", "gpt2", vocab_size=321)
    tokenizer = AutoTokenizer.from_pretrained(model_directory)
    tokenizer.add_tokens(["zzz"])
    tokenizer.save_pretrained(model_directory)
    prompts = [Record(prompt=f"<script>{n}</script>") for n in range(4)] + [Record(prompt=" and" * 1500)]
    policies = models | {UNSAFE_ARM_NAME: model_directory}
    return preflab.compare_policies(policies, prompts, directory / "output", evaluator=is_good, **FAST_OPTIONS)


def test_kl_is_unavailable_across_tokenizers(other_tokenizer_comparison):
    assert "another tokenizer" in other_tokenizer_comparison.arms[UNSAFE_ARM_NAME].kl.reason


@pytest.mark.parametrize("tag", ["<script", "<img"])
def test_report_escapes_html(other_tokenizer_comparison, tag):
    assert tag not in read_report(other_tokenizer_comparison)


def test_one_policy_is_rejected(models, tmp_path):
    with pytest.raises(PreflabError, match="at least two"):
        preflab.compare_policies({"sft": models["sft"]}, TEST_PROMPTS, tmp_path)


def test_list_of_policies_is_rejected(models, tmp_path):
    with pytest.raises(PreflabError, match="map each name to a model"):
        preflab.compare_policies(list(models.values()), TEST_PROMPTS, tmp_path)


@pytest.mark.parametrize("seed_counts", [(2, 2), (1, 2, 3), (1, 0)])
def test_inconsistent_seed_counts_are_rejected(models, tmp_path, seed_counts):
    policies = {f"arm{index}": [models["sft"]] * count for index, count in enumerate(seed_counts)}
    with pytest.raises(PreflabError, match="same number of seeds"):
        preflab.compare_policies(policies, TEST_PROMPTS, tmp_path)


def test_harmful_prompts_require_a_safety_judge(models, tmp_path):
    with pytest.raises(PreflabError, match="--safety-judge"):
        preflab.compare_policies(models, TEST_PROMPTS, tmp_path, harmful=TEST_PROMPTS)


def test_skipped_rows_are_saved_beside_the_output(models, tmp_path):
    prompts_path = write_jsonl(tmp_path / "prompts.jsonl", [{"prompt": "The sky"}, {"prompt": "The sea"}])
    prompts_path.write_text(prompts_path.read_text() + "{not json\n")
    preflab.compare_policies(models, preflab.Source(prompts_path, skip_bad=True), tmp_path / "output", **FAST_OPTIONS)
    assert "not json" in (tmp_path / "output.bad.jsonl").read_text()


def test_labelling_judge_is_recognised_under_another_name(models, server, tmp_path):
    server.answer = lambda request: "A" if "(A):\n good" in request["messages"][0]["content"] else "B"
    preflab.judge_pairs([create_pair()], {"teacher": "m"}, tmp_path / "judged.jsonl", base_url=server.url)
    preflab.train_dpo(tmp_path / "judged.jsonl", models["sft"], tmp_path / "dpo")
    policies = models | {"dpo": tmp_path / "dpo"}
    result = preflab.compare_policies(
        policies, TEST_PROMPTS[:4], tmp_path / "output", evaluator="judge:m", judge_url=server.url, **FAST_OPTIONS
    )
    assert result.doubts[0].endswith("also taught: dpo.")


def test_third_party_reference_uses_the_template_from_training(tmp_path):
    base = save_model(tmp_path / "base", "llama")
    make_tokenizer("{% for m in messages %}[{{ m.content }}]{% endfor %}").save_pretrained(base)
    preflab.train_dpo([create_pair()], base, tmp_path / "dpo", lr=1e-9)
    policies = {"base": base, "dpo": tmp_path / "dpo"}
    result = preflab.compare_policies(policies, TEST_PROMPTS[:8], tmp_path / "output", **FAST_OPTIONS)
    assert result.arms["dpo"].kl.value == pytest.approx(0, abs=1e-4)
