import json
import re
from pathlib import Path

import pytest

import preflab
from preflab import Judgment, Record, Response
from preflab.trainers.reward_model import RewardTrainer
from preflab.trainers.settings import RewardSettings
from tests.feedback.stub import create_http_response, run_stub_server
from tests.files import load_records
from tests.trainers.helpers import create_pair, perturb_weights, run_one_step

UNJUDGED = [Record(prompt=f"q{index}", responses=[Response(" good"), Response(" bad")]) for index in range(20)]


@pytest.fixture
def run_judge(server, tmp_path):
    def run(data=UNJUDGED[:1], **options):
        return preflab.judge_pairs(data, "m", tmp_path / "out.jsonl", base_url=server.url, **options)

    return run


def list_model_judgments(result):
    judgments = [*record.judgments for record in load_records(result.output)]
    return [judgment for judgment in judgments if judgment.kind == "model"]


def is_good_first(request):
    return "(A):\n good" in request["messages"][0]["content"]


def create_verdict(p_first):
    letters = sorted([("A", p_first), ("B", 1 - p_first)], key=lambda entry: -entry[1])
    return create_http_response("(A)" if p_first > 0.5 else "(B)", [("(", 1)], letters, [(")", 1)])


def test_refusal_is_invalid_rather_than_a_tie(server, run_judge):
    first_position = [("I", 0.99), ("A", 0.001), ("B", 0.001)]
    server.answer = lambda _: create_http_response("I cannot say.", first_position, [(" cannot", 1)])
    result = run_judge()
    assert (result.invalid, result.votes, result.order_consistency.value) == (2, 0, None)
    assert [(judgment.p, judgment.no_vote) for judgment in list_model_judgments(result)] == [(None, "invalid")] * 2


def test_verdict_in_only_one_order_has_zero_weight(server, run_judge):
    server.answer = lambda request: create_verdict(0.9) if is_good_first(request) else "Hmm."
    judgments = list_model_judgments(run_judge())
    assert [(judgment.p, judgment.weight) for judgment in judgments] == [(pytest.approx(0.9), 0), (None, 0)]


@pytest.fixture
def multiple_spellings_result(server, run_judge):
    both_letters = [("A", 0.3), ("The", 0.2), (" A", 0.3), ("B", 0.2), (" B", 0)]
    one_letter = [("A", 0.6), ("The", 0.4)]
    server.answer = lambda request: create_http_response("A", both_letters if is_good_first(request) else one_letter)
    return run_judge()


def test_spellings_of_a_letter_are_summed(multiple_spellings_result):
    judgments = list_model_judgments(multiple_spellings_result)
    assert [judgment.p for judgment in judgments] == pytest.approx([0.6 / 0.8, 1])


def test_option_mass_is_the_mean_over_votes(multiple_spellings_result):
    assert multiple_spellings_result.option_mass == pytest.approx((0.8 + 0.6) / 2)


def test_probability_is_read_at_first_mention_of_the_letter(server, run_judge):
    positions = [("A", 0.6), ("B", 0.4)], [(". Response", 1)], [(" A", 1)]
    server.answer = lambda _: create_http_response("A. Response A is better.", *positions)
    assert list_model_judgments(run_judge())[0].p == pytest.approx(0.6)


def test_verdict_with_low_option_mass_is_invalid(server, run_judge):
    server.answer = lambda _: create_http_response("A", [("A", 0.03)])
    assert list_model_judgments(run_judge())[0].p is None


@pytest.fixture(scope="module")
def position_biased_result(tmp_path_factory):
    """The result of a judge that always prefers the first response."""
    with run_stub_server() as server:
        server.answer = lambda _: create_verdict(0.9)
        return preflab.judge_pairs(UNJUDGED, "m", tmp_path_factory.mktemp("biased") / "out.jsonl", base_url=server.url)


def test_position_biased_judge_has_zero_order_consistency(position_biased_result):
    assert position_biased_result.order_consistency.value == 0


def test_audit_reports_the_same_order_consistency(position_biased_result, run_cli):
    audit = run_cli("audit", position_biased_result.output, "--json")
    assert audit["judges"][0]["order_consistency"]["value"] == 0


def test_position_biased_labels_have_the_loss_of_a_tie(position_biased_result, llama):
    def compute_loss(record):
        metrics, _ = run_one_step(RewardTrainer, RewardSettings(), [record], llama, perturb_weights)
        return metrics["loss"]

    judged_pair = load_records(position_biased_result.output)[0]
    assert compute_loss(judged_pair) == pytest.approx(compute_loss(create_pair("q0", " good", " bad", 0.5)))


@pytest.fixture
def reasoning_result(server, run_judge):
    """The first order needs a follow-up request, and the second ends in a verdict."""

    def respond(request):
        if len(request["messages"]) > 1:
            return "(A)"
        return "Let me see" if is_good_first(request) else "A is brief. Answer: B"

    server.answer = respond
    return run_judge(reasoning=True)


def test_reasoned_labels_are_clamped(reasoning_result):
    assert [(judgment.a, judgment.p) for judgment in list_model_judgments(reasoning_result)] == [(0, 0.6), (1, 0.4)]


def test_reasoned_labels_count_towards_order_consistency(reasoning_result):
    assert reasoning_result.order_consistency.value == 1


def test_reasoning_is_stored_in_metadata(reasoning_result):
    assert json.loads(list_model_judgments(reasoning_result)[1].metadata)["answer"] == "A is brief. Answer: B"


def test_reasoning_dry_run_counts_no_follow_ups(server):
    assert preflab.judge_pairs(UNJUDGED, "m", base_url=server.url, reasoning=True, dry_run=True).usage.requests == 40


@pytest.fixture(params=["ignores logprobs", "rejects logprobs"])
def stated_verdict_summary(request, server, tmp_path, run_cli):
    def respond(body):
        if request.param == "rejects logprobs" and "logprobs" in body:
            return 422, "no logprobs here", {}
        return "A" if is_good_first(body) else "B"

    server.answer = respond
    data = tmp_path / "data.jsonl"
    preflab.import_data(UNJUDGED, data)
    return run_cli("judge", data, "--model=m", f"--base-url={server.url}", "-o", tmp_path / "out.jsonl").out


def test_summary_reports_missing_logprobs(stated_verdict_summary):
    assert "40 votes came with no log-probabilities" in stated_verdict_summary


@pytest.mark.usefixtures("stated_verdict_summary")
def test_stated_verdict_is_used_without_logprobs(tmp_path):
    votes = load_records(tmp_path / "out.jsonl")[0].votes
    assert [vote.p for vote in votes] == [1, 0]
    assert {json.loads(vote.metadata)["read_from"] for vote in votes} == {"stated verdict"}


def test_both_orders_use_the_same_principle(position_biased_result):
    principles = [judgment.principle for judgment in list_model_judgments(position_biased_result)]
    assert principles[::2] == principles[1::2]


def test_principle_varies_between_pairs(position_biased_result):
    assert len({judgment.principle for judgment in list_model_judgments(position_biased_result)}) > 5


def test_recorded_principle_is_sent_to_the_judge(server, run_judge):
    server.answer = lambda _: "A"
    judgments = list_model_judgments(run_judge(UNJUDGED))
    questions = [request["messages"][0]["content"] for request in server.requests]
    assert all(any(judgment.principle in question for question in questions) for judgment in judgments)


def test_all_principles_gives_two_judgments_per_principle(server, run_judge):
    server.answer = lambda _: "A"
    assert len(list_model_judgments(run_judge(all_principles=True))) == 2 * 16


@pytest.fixture(scope="module")
def panel_result(tmp_path_factory):
    """The judge "accurate" is wrong, with low confidence, on 8 of 40 pairs. The judge "coin" always gives 0.5."""

    def respond(request):
        prompt_index = int(re.search(r"q(\d+)", str(request))[1])
        p_good = 0.45 if prompt_index < 8 else 0.9
        if request["model"] == "coin":
            p_good = 0.5
        return create_verdict(p_good if is_good_first(request) else 1 - p_good)

    pairs = [create_pair(f"q{index}") for index in range(40)]
    with run_stub_server() as server:
        server.answer = respond
        output = tmp_path_factory.mktemp("panel") / "out.jsonl"
        return preflab.judge_pairs(pairs, ["accurate", "coin"], output, base_url=server.url)


def test_trust_lists_each_judge_before_the_panel(panel_result):
    assert [trust.judge for trust in panel_result.trust] == ["accurate", "coin", "the panel"]


def test_trust_measures_agreement_with_human_votes(panel_result):
    assert panel_result.trust[0].agreement.value == 32 / 40


def test_random_judge_is_not_better_than_chance(panel_result):
    assert [trust.better_than_chance for trust in panel_result.trust[:2]] == [True, False]


def test_routing_least_confident_pairs_beats_random_routing(panel_result):
    at_10_percent, at_20_percent = panel_result.trust[0].routing[1:3]
    assert (at_10_percent.least_confident, at_10_percent.at_random) == pytest.approx((0.9, 0.82))
    assert (at_20_percent.least_confident, at_20_percent.at_random) == pytest.approx((1, 0.84))


def test_trust_page_warns_about_a_random_judge(panel_result):
    page = Path(panel_result.report).read_text(encoding="utf-8")
    assert re.search(r"(?s)coin agrees.*no better than chance.*<svg", page)


@pytest.fixture
def mixed_result(server, run_judge):
    """A human annotator voted on two of the three pairs."""
    server.answer = lambda _: create_verdict(0.9)
    judgments = [Judgment(0, 1, 1.0, "ann"), Judgment(2, 1, 1.0, "ann")]
    return run_judge([Record(prompt="q", responses=[*map(Response, "xyz")], judgments=judgments)])


def test_only_pairs_with_human_votes_are_judged(mixed_result):
    assert len(list_model_judgments(mixed_result)) == 2 * 2


def test_judging_again_replaces_earlier_judgments(mixed_result, run_judge):
    result = run_judge(load_records(mixed_result.output))
    assert len(list_model_judgments(result)) == result.replaced == 4


def test_human_votes_can_be_mixed_with_weighted_model_votes(mixed_result):
    human_votes = preflab.Source(mixed_result.output, votes_by="human")
    model_votes = preflab.Source(mixed_result.output, votes_by="m", weight=0.25)
    (record,) = preflab.read_records([human_votes, model_votes])
    assert [(vote.annotator, vote.weight) for vote in record.votes] == [("ann", 1)] * 2 + [("m", 0.25)] * 4
