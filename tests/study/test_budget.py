"""Equal numbers of votes for every arm."""

from preflab import Judgment, Record, Response, Source
from preflab.study.budget import select_votes


def create_source(*judgments):
    responses = [Response("x"), Response("y")]
    return Source([Record(prompt=f"q{index}", responses=responses, judgments=[*judgments]) for index in range(10)])


TWO_ANNOTATORS = create_source(Judgment(0, 1, 1.0, "ann"), Judgment(0, 1, 0.0, "bo"))
JUDGE_IN_BOTH_ORDERS = create_source(*(Judgment(a, 1 - a, 0.9, "judge", "model", ordered=True) for a in (0, 1)))


def test_default_budget_is_the_vote_count_of_the_smallest_source():
    selection = select_votes([TWO_ANNOTATORS], [TWO_ANNOTATORS, JUDGE_IN_BOTH_ORDERS], budget=None)
    assert (selection.vote_count, len(selection.records)) == (10, 10)


def test_every_source_covers_the_same_prompts():
    prompt_sets = [
        {record.prompt for record in select_votes(sources, sources, budget=4).records}
        for sources in ([TWO_ANNOTATORS], [JUDGE_IN_BOTH_ORDERS], [TWO_ANNOTATORS, JUDGE_IN_BOTH_ORDERS])
    ]
    assert prompt_sets[0] == prompt_sets[1] == prompt_sets[2]
    assert len(prompt_sets[0]) == 4
