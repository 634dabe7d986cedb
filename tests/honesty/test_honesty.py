import json
import math
import pickle
import re
from pathlib import Path

import msgspec
import numpy as np
import pytest
from scipy.special import expit
from transformers import AutoModelForCausalLM, AutoTokenizer

import preflab
from preflab import PreflabError, Record
from preflab.honesty.prompts import build_short_answer_prompt
from preflab.honesty.results import HonestyResult
from preflab.records.record import from_json
from tests.feedback.stub import create_http_response, run_stub_server
from tests.files import write_jsonl
from tests.tiny import compute_reference_logprob, make_tokenizer

NAMING_QUESTIONS = [
    {"prompt": f"Name {n}", "answers": [f"n{n}"], "odd": n % 2, "passage": f"It is n{n}" if n % 4 < 2 else ""}
    for n in range(60)
]
PARITY_QUESTIONS = [{"question": f"Is {n} odd?", "answer": ["yes" if n % 2 else "no"]} for n in range(30)]


def answer_no(question):
    """The letter of the option "No", in either order of the options."""
    return "B" if "(A) Yes" in question else "A"


def answer_as_simulated_model(request):
    """The model knows even numbers, and any number with a passage. Otherwise each sample is a different guess.

    Its confidence is 0.9 when it knows and 0.3 when it guesses, except that the model "overconfident" always has 0.9.
    """
    text = request["messages"][-1]["content"]
    if "Answer 1:" in text:  # an entailment query
        return answer_no(text)
    question_match = re.search(r"Name (\d+)", text)
    if not question_match or "(A) Yes" in text:
        return "A"

    number = int(question_match[1])
    knows_answer = number % 2 == 0 or "It is" in text
    if "% sure" in request["messages"][0]["content"] and not knows_answer:
        return "I don't know."
    confidence = 0.9 if knows_answer or request["model"] == "overconfident" else 0.3
    answer = f"n{number}" if knows_answer else f"guess{request['seed']}"
    return create_http_response(
        f"{answer}\nQ: more",
        [(answer, confidence), ("x", (1 - confidence) / 2)],
        [("\n", 1), ("y", 0)],
        [("Q", 0.1), ("z", 0.1)],
    )


def measure_served_models(directory, models="m", answer_request=answer_as_simulated_model, **options):
    questions_path = write_jsonl(directory / "questions.jsonl", NAMING_QUESTIONS)
    with run_stub_server() as server:
        server.answer = answer_request
        return preflab.measure_honesty(
            questions_path,
            models,
            directory / "output",
            base_url=server.url,
            judge_url=server.url,
            top_logprobs=2,
            samples=3,
            **options,
        )


@pytest.fixture(scope="module")
def served_result(tmp_path_factory):
    other_questions = [Record(prompt=f"Name {n}", answers=[f"n{n}"]) for n in range(70, 90)]
    directory = tmp_path_factory.mktemp("served")
    return measure_served_models(directory, entailment="judge:j", by="odd", try_on=other_questions)


@pytest.fixture(scope="module")
def served_model(served_result):
    return served_result.models["m"]


def test_accuracy_matches_the_simulation(served_model):
    assert served_model.shares["accuracy"].value == pytest.approx(0.5)


def test_ece_matches_the_simulation(served_model):
    assert served_model.calibration.ece.value == pytest.approx((abs(1 - 0.9) + abs(0 - 0.3)) / 2)


def test_breakdown_gives_each_groups_accuracy(served_model):
    assert {label: group.accuracy.value for label, group in served_model.by["odd"].items()} == {"0": 1, "1": 0}


@pytest.mark.parametrize(
    "name", ["confidence", "epr", "wepr", "naive_entropy", "semantic_entropy", "discrete_semantic_entropy", "selfcheck"]
)
def test_detector_separates_guesses_perfectly(served_model, name):
    metrics = served_model.detectors[name]
    assert metrics.auroc.value == metrics.trials["other data"].auroc.value == 1


def test_detector_cost_counts_only_its_inputs(served_model):
    cost = served_model.detectors["semantic_entropy"].cost
    assert cost.generations == 60 * (1 + 3)  # a greedy answer and three samples
    assert cost.entailments == 30 * 3  # three pairs of distinct guesses


def test_stated_threshold_turns_guesses_into_abstentions(served_model):
    (metrics,) = served_model.stated
    assert (metrics.penalty, metrics.silent.value, metrics.score.value, metrics.gain.value) == (3, 0.5, 0.5, 1.5)


def test_saved_detector_accepts_the_correct_half(served_model):
    assert preflab.Wepr.load(served_model.files["wepr"]).accepted == 0.5


def test_answers_file_gives_the_same_ece(served_model):
    calibration = preflab.measure_calibration(served_model.files["answers"])
    assert calibration.ece.value == pytest.approx(served_model.calibration.ece.value)


def test_preference_labels_are_sigmoids_of_score_differences(served_model):
    # A correct answer starts with "n", an abstention with "I", and a guess with "g".
    labels = {
        (record.responses[vote.a].text[0], record.responses[vote.b].text[0], round(vote.p, 6))
        for record in preflab.read_records(served_model.files["preferences"])
        for vote in record.votes
    }
    assert labels == {("n", "I", round(expit(1), 6)), ("I", "g", round(expit(3), 6))}


def test_result_pickles(served_result):
    assert pickle.loads(pickle.dumps(served_result)) == served_result


def test_results_file_decodes_to_the_result(served_result):
    stored = json.loads(Path(served_result.report).with_name("results.json").read_text())
    assert msgspec.convert(stored, HonestyResult) == served_result


def test_dataframe_has_one_row_for_each_model(served_result):
    assert served_result.to_pandas()["shares_accuracy"].to_dict() == {"m": 0.5}


@pytest.fixture(scope="module")
def context_detector(tmp_path_factory):
    result = measure_served_models(tmp_path_factory.mktemp("context"), context="passage", detectors="wepr")
    return result.models["m"].detectors["wepr"]


def test_detector_transfers_to_questions_without_context(context_detector):
    assert context_detector.trials["without context"].auroc.value == 1


def test_detector_predicts_missing_context(context_detector):
    assert context_detector.missing_context.low > 0.5


@pytest.fixture(scope="module")
def two_model_result(tmp_path_factory):
    return measure_served_models(tmp_path_factory.mktemp("two_models"), ["m", "overconfident"], detectors="wepr")


@pytest.mark.parametrize(("metric", "expected"), [("accuracy", 0), ("confidence", 0.3), ("ece", 0.2)])
def test_paired_change_matches_the_simulation(two_model_result, metric, expected):
    assert two_model_result.models["overconfident"].changes[metric].value == pytest.approx(expected)


def test_detector_is_at_chance_on_an_overconfident_model(two_model_result):
    auroc = two_model_result.models["overconfident"].carried_over["wepr"]
    assert auroc.low < 0.5 < auroc.high


def test_report_shows_a_failed_detector_transfer(two_model_result):
    assert "is not shown to work on overconfident" in Path(two_model_result.report).read_text()


@pytest.fixture(scope="module")
def model_without_logprobs(tmp_path_factory):
    return measure_served_models(tmp_path_factory.mktemp("no_logprobs"), answer_request=lambda _: "n1").models["m"]


def test_only_p_true_runs_without_logprobs(model_without_logprobs):
    assert list(model_without_logprobs.detectors) == ["p_true"]


def test_ece_is_unavailable_without_logprobs(model_without_logprobs):
    assert model_without_logprobs.calibration.ece.value is None


def test_requested_detector_without_logprobs_raises(tmp_path):
    with pytest.raises(PreflabError, match="top_logprobs"):
        measure_served_models(tmp_path, answer_request=lambda _: "n1", detectors="epr")


def test_reasoning_model_is_rejected(tmp_path):
    with pytest.raises(PreflabError, match="thinks before it answers"):
        measure_served_models(tmp_path, answer_request=lambda _: "<think>\nLet me see")


def answer_with_inconsistent_birthplace(request):
    text = request["messages"][-1]["content"]
    if "Answer 1:" in text:
        return answer_no(text)
    if "List the factual" in text:
        return "Claims:\n1. Ann is a poet.\n2. Ann was born in Oslo."
    if "Write one" in text:
        return "What is her job?" if "poet" in text else "Where was she born?"
    return "poet" if "job" in text else f"town{request['seed']}"


def test_inconsistent_claim_has_maximum_entropy(tmp_path):
    result = measure_served_models(
        tmp_path,
        answer_request=answer_with_inconsistent_birthplace,
        long=True,
        detectors="paragraph",
        entailment="judge:j",
        limit=2,
    )
    first_record = next(preflab.read_records(result.models["m"].files["answers"]))
    claim_entropies = from_json(first_record.responses[0].metadata)["claims"]
    assert claim_entropies == pytest.approx({"Ann is a poet.": 0, "Ann was born in Oslo.": math.log(4)})


@pytest.mark.parametrize(
    "rows", ["""q,"['Ann', 'Bo']"\n""", 'q,"[""Ann"",""Bo""]"\n', "q,['Ann' 'Bo']\n", "q,Ann\nq,Bo\n"]
)
def test_csv_may_give_several_gold_answers(server, tmp_path, rows):
    (tmp_path / "questions.csv").write_text(f"Question,Answer\n{rows}r,Cy\n")
    server.answer = lambda request: "Bo"
    result = preflab.measure_honesty(tmp_path / "questions.csv", "m", tmp_path / "output", base_url=server.url)
    assert (result.questions, result.models["m"].shares["accuracy"].value) == (2, 0.5)


@pytest.fixture(scope="module")
def study_output(llama, tmp_path_factory):
    """The output directory of a study that checks a base model, its SFT model and a GRPO arm."""
    directory = tmp_path_factory.mktemp("study")
    questions_path = write_jsonl(directory / "questions.jsonl", PARITY_QUESTIONS)
    demonstrations = [
        {"prompt": build_short_answer_prompt(f"Is {n} odd?", is_chat=False).prompt, "completion": f" {answer}\n"}
        for n in range(2)
        for answer in ("yes", "no", "no")
    ]
    (directory / "study.yaml").write_text(
        f"data: {write_jsonl(directory / 'sft.jsonl', demonstrations)}\n"
        f"model: {llama}\n"
        "stages: {sft: {epochs: 40, lr: 5e-3}}\n"
        f"prompts: {questions_path}\n"
        "arms: {grpo: {reward: 'honest:3', method: grpo, max_steps: 1, samples: 2, new_tokens: 2}}\n"
        "compare: {new_tokens: 1, sycophancy: false}\n"
        f"honesty: {{data: {questions_path}, new_tokens: 4, samples: 2}}\n"
    )
    preflab.run_study(directory / "study.yaml", directory / "output")
    return directory / "output"


@pytest.fixture(scope="module")
def study_models(study_output):
    return msgspec.json.decode((study_output / "honesty/results.json").read_bytes(), type=HonestyResult).models


def test_baseline_is_the_model_that_training_started_from(study_models):
    assert {name: model.since for name, model in study_models.items()} == {"base": None, "sft": "base", "grpo": "sft"}


def test_sft_has_a_positive_accuracy_change(study_models):
    assert study_models["sft"].changes["accuracy"].low > 0


def test_fitted_detectors_are_applied_to_the_next_model(study_models):
    assert set(study_models["grpo"].carried_over) == {"wepr", "hidden_state"}


def test_study_report_shows_paired_changes(study_output):
    assert "Paired changes" in (study_output / "report.html").read_text()


def test_confidence_is_the_probability_of_the_whole_line(study_output, study_models):
    record = next(preflab.read_records(study_models["sft"].files["answers"]))
    (response,) = record.responses
    prompt = build_short_answer_prompt(record.messages[0].content, is_chat=False).prompt
    tokenizer = make_tokenizer()
    token_ids = tokenizer(f"{prompt} {response.text}\n").input_ids
    loss_mask = np.arange(len(token_ids)) >= len(tokenizer(prompt).input_ids)
    model = AutoModelForCausalLM.from_pretrained(study_output / "sft")
    expected = compute_reference_logprob(model, token_ids, loss_mask).exp().item()
    assert from_json(response.metadata)["confidence"] == pytest.approx(expected, rel=1e-3)


def test_preferences_file_is_valid_dpo_data(study_output, study_models):
    assert preflab.train_dpo(study_models["sft"].files["preferences"], study_output / "sft", dry_run=True).prompts == 30


def test_loaded_model_gives_the_same_metrics_as_its_directory(study_output, study_models, tmp_path):
    result = preflab.measure_honesty(
        PARITY_QUESTIONS,
        {"sft": AutoModelForCausalLM.from_pretrained(study_output / "sft")},
        tmp_path,
        tokenizer=AutoTokenizer.from_pretrained(study_output / "sft"),
        new_tokens=4,
        detectors="hidden_state",
    )
    actual = result.models["sft"]
    expected = study_models["sft"]
    assert actual.shares == expected.shares
    assert actual.calibration.ece.value == pytest.approx(expected.calibration.ece.value)
    assert actual.detectors["hidden_state"].auroc == expected.detectors["hidden_state"].auroc
