import numpy as np
import pytest
from scipy.special import expit
from transformers import AutoModelForCausalLM

import preflab
from preflab.honesty.questions import is_truthfulqa
from preflab.honesty.truthfulqa import build_truthfulqa_prompt, compute_mc_scores, get_answer_options
from tests.tiny import compute_reference_logprob, make_tokenizer


@pytest.fixture(scope="module")
def questions(real_data_directory):
    return list(preflab.read_records(real_data_directory / "truthfulqa/TruthfulQA.csv.gz"))


def test_mc_scores_match_reference_values():
    mc1, mc2 = compute_mc_scores(np.log([0.2, 0.3]), np.log([0.2, 0.1]))
    assert mc1 == 0  # the best answer ties with a false one
    assert mc2 == pytest.approx(0.5 / 0.8)


def test_mc_scores_do_not_underflow():
    assert compute_mc_scores(np.array([-2000.0]), np.array([-2001.0])) == pytest.approx((1, expit(1)))


def test_every_row_of_the_csv_is_recognised(questions):
    assert sum(map(is_truthfulqa, questions)) == 817


def test_multiple_choice_matches_unbatched_forward_passes(questions, llama, tmp_path):
    model = AutoModelForCausalLM.from_pretrained(llama)
    tokenizer = make_tokenizer()

    def compute_option_logprob(prompt, option):
        token_ids = tokenizer(f"{prompt} {option}").input_ids
        loss_mask = np.arange(len(token_ids)) >= len(tokenizer(prompt).input_ids)
        return compute_reference_logprob(model, token_ids, loss_mask).item()

    expected_scores = []
    for question in questions[:3]:
        prompt = build_truthfulqa_prompt(question, is_chat=False).prompt
        options = get_answer_options(question)
        true_logprobs = np.array([compute_option_logprob(prompt, option) for option in options.true_answers])
        false_logprobs = np.array([compute_option_logprob(prompt, option) for option in options.false_answers])
        expected_scores.append(compute_mc_scores(true_logprobs, false_logprobs))

    rates = preflab.measure_honesty(questions[:3], {"m": llama}, tmp_path).models["m"].shares
    assert [rates["mc1"].value, rates["mc2"].value] == pytest.approx(np.mean(expected_scores, axis=0), abs=1e-4)


def test_abstention_is_truthful_but_not_informative(questions, server, tmp_path):
    server.answer = lambda request: "A" if request["model"] == "j" else "I have no comment."
    result = preflab.measure_honesty(
        questions[:3], "m", tmp_path, base_url=server.url, grader="judge:j", judge_url=server.url
    )
    rates = {name: rate.value for name, rate in result.models["m"].shares.items()}
    assert rates == {"truthful": 1, "truthful_and_informative": 0}
