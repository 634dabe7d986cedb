"""The audit of public data sets, against the figures that their authors published."""

import pytest

import preflab
from benchmarks.real_data import SOURCES, read_llmbar
from preflab import Source, audit_labels


def match_published(value):
    """Equal to four decimal places."""
    return pytest.approx(value, abs=5e-5)


@pytest.fixture(scope="module")
def mt_bench_result(real_data_directory):
    paths = [real_data_directory / "mt-bench/human_votes.csv", real_data_directory / "mt-bench/gpt4_pair_votes.csv"]
    return audit_labels(paths, where={"annotator": "expert_*,gpt4*", "turn": 1})


@pytest.fixture(scope="module")
def gpt4_judge(mt_bench_result):
    (judge,) = mt_bench_result.judges
    return judge


@pytest.fixture(scope="module")
def grouped_mt_bench_result(real_data_directory):
    return audit_labels(
        real_data_directory / "mt-bench/human_votes.csv", where={"turn": 1}, group={"experts": "expert_*"}, by="turn"
    )


@pytest.fixture(scope="module")
def pandalm_result(real_data_directory):
    return audit_labels(Source(real_data_directory / "pandalm/testset-v1.json.gz", label={0: "tie", 1: "a", 2: "b"}))


@pytest.fixture(scope="module")
def pandalm_judge(real_data_directory):
    return audit_labels(
        [SOURCES["pandalm"](real_data_directory), SOURCES["pandalm-gpt3.5"](real_data_directory)]
    ).judges[0]


@pytest.fixture(scope="module")
def llmfao_result(real_data_directory):
    return audit_labels(real_data_directory / "llmfao/crowd-comparisons.csv.gz")


@pytest.fixture(scope="module")
def oasst_result(real_data_directory):
    return audit_labels(real_data_directory / "oasst/en-validation.jsonl.gz")


def test_mt_bench_expert_agreement_with_ties(real_data_directory, run_cli):
    options = ["--where", "annotator=expert_*,gpt4*", "--where", "turn=1", "--json"]
    result = run_cli(
        "audit",
        real_data_directory / "mt-bench/human_votes.csv",
        real_data_directory / "mt-bench/gpt4_pair_votes.csv",
        *options,
    )
    agreement = result["agreement"]
    assert (agreement["vote_pairs"], agreement["pooled"]["value"]) == (721, match_published(0.6297))


def test_mt_bench_expert_agreement_without_ties(mt_bench_result):
    agreement = mt_bench_result.agreement
    assert (agreement.vote_pairs_no_ties, agreement.pooled_no_ties.value) == (479, match_published(0.8100))


def test_mt_bench_expert_alpha(mt_bench_result):
    assert mt_bench_result.agreement.alpha.value == match_published(0.4353)


def test_mt_bench_gpt4_agreement_with_ties(gpt4_judge):
    agreement = gpt4_judge.with_people
    assert (agreement.vote_pairs, agreement.pooled.value) == (1343, match_published(0.6597))


def test_mt_bench_gpt4_agreement_without_ties(gpt4_judge):
    agreement = gpt4_judge.with_people
    assert (agreement.vote_pairs_no_ties, agreement.pooled_no_ties.value) == (859, match_published(0.8463))


def test_mt_bench_confusion_covers_every_vote_pair(gpt4_judge):
    assert sum(sum(row.values()) for row in gpt4_judge.confusion.values()) == 1343


def test_mt_bench_judge_model_is_inferred_from_its_name(gpt4_judge):
    assert gpt4_judge.own_model == "gpt-4"


def test_mt_bench_judge_position_effect_needs_both_orders(gpt4_judge):
    assert "both orders" in gpt4_judge.bias.position.reason


def test_mt_bench_group_alpha_equals_the_filtered_audit(grouped_mt_bench_result):
    assert grouped_mt_bench_result.by["rater group"].within["experts"].alpha.value == match_published(0.4353)


def test_mt_bench_groups_partition_the_vote_pairs(grouped_mt_bench_result):
    breakdown = grouped_mt_bench_result.by["rater group"]
    agreements = [*breakdown.within.values(), breakdown.between["experts"]["others"]]
    assert sum(agreement.vote_pairs for agreement in agreements) == grouped_mt_bench_result.agreement.vote_pairs


def test_mt_bench_field_with_one_value_has_all_vote_pairs(grouped_mt_bench_result):
    assert grouped_mt_bench_result.by["turn"].within["1"].vote_pairs == grouped_mt_bench_result.agreement.vote_pairs


def test_pandalm_cohen_kappa(pandalm_result):
    assert [pair.kappa.value for pair in pandalm_result.cohen] == match_published([0.8520, 0.8789, 0.8617])


def test_pandalm_alpha(pandalm_result):
    assert pandalm_result.agreement.alpha.value == match_published(0.8645)


def test_pandalm_has_too_few_annotators_for_camps(pandalm_result):
    assert pandalm_result.camps.verdict == "cannot tell"


def test_pandalm_judge_is_paired_with_all_three_annotators(pandalm_judge):
    assert pandalm_judge.with_people.vote_pairs == 3 * 974


def test_pandalm_judge_invalid_rate(pandalm_judge):
    assert pandalm_judge.invalid.value == pytest.approx(25 / 999)


def test_pandalm_judge_profile_does_not_need_response_text(real_data_directory, pandalm_judge):
    joined_source = SOURCES["pandalm-gpt3.5"](real_data_directory)
    textless_source = Source(joined_source.data, **joined_source.settings.model_dump() | {"join": None})
    assert audit_labels([SOURCES["pandalm"](real_data_directory), textless_source]).judges[0] == pandalm_judge


def test_llmfao_counts(llmfao_result):
    assert (llmfao_result.votes, llmfao_result.annotators, llmfao_result.conversations) == (8931, 124, 13)


def test_llmfao_agreement(llmfao_result):
    agreement = llmfao_result.agreement
    assert [agreement.pooled.value, agreement.alpha.value] == match_published([0.5322, 0.2914])


def test_llmfao_alpha_is_unchanged_by_joining_response_text(real_data_directory):
    assert audit_labels(SOURCES["llmfao"](real_data_directory)).agreement.alpha.value == match_published(0.2914)


@pytest.mark.parametrize(("judge_name", "expected"), [("GPT-4", 0.95), ("ChatGPT", 0.71), ("Falcon", 0.52)])
def test_llmbar_order_consistency(real_data_directory, tmp_path, run_cli, judge_name, expected):
    preflab.import_data(read_llmbar(real_data_directory, judge_name), tmp_path / "judge.jsonl")
    (judge,) = run_cli("audit", tmp_path / "judge.jsonl", "--json")["judges"]
    assert judge["order_consistency"]["value"] == match_published(expected)


def test_oasst_longer_responses_win(oasst_result):
    assert (oasst_result.votes, oasst_result.bias.longer_wins.value) == (1026, match_published(0.6618))


def test_oasst_volunteer_authors_get_no_leaderboard(oasst_result):
    assert oasst_result.margins.leaderboard == []


def test_hh_rlhf_shorter_responses_win(real_data_directory, run_cli):
    assert "shorter responses win" in run_cli("audit", real_data_directory / "hh-rlhf/test.jsonl.gz").out


def test_hh_rlhf_display_order_is_unknown(real_data_directory):
    assert (
        audit_labels(real_data_directory / "hh-rlhf/test.jsonl.gz").bias.position.reason
        == "the order shown is not known"
    )
