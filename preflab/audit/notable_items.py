"""The comparisons that the report displays with their text."""

from dataclasses import dataclass

import numpy as np

from preflab.audit.camps import CampAnalysis, compute_camp_choices
from preflab.audit.reward_accuracy import compute_reward_disagreement
from preflab.audit.tallies import VoteTallies
from preflab.audit.votes import Votes
from preflab.pipeline.pii import create_excerpt
from preflab.records.columns import to_records
from preflab.records.record import Message, Response, format_transcript
from preflab.records.spool import Spool

_MAX_ITEMS = 10  # in each list
_MAX_MESSAGES = 5
_MAX_MESSAGE_CHARS = 1500
_MAX_NAME_CHARS = 80


@dataclass(frozen=True)
class ItemResponse:
    text: str | None  # truncated, with personal information redacted
    author: str | None
    votes: int
    reward: float | None
    by_camp: list[int]  # its votes from each camp


@dataclass(frozen=True)
class NotableItem:
    item: str | None
    turn: int | None
    prompt: str
    ties: int
    sides: list[ItemResponse]


@dataclass(frozen=True)
class NotableItems:
    contested: list[NotableItem]  # the largest minorities
    dividing: list[NotableItem]  # the strongest opposition between two camps
    worth_another_vote: list[NotableItem]  # the largest posterior variance
    model_disagrees: list[NotableItem]  # the strongest opposition between the rewards and the majority


def select_notable_items(spool: Spool, votes: Votes, scored_votes: Votes, camps: CampAnalysis) -> NotableItems:
    """`spool` holds the records that `votes` was loaded from."""
    tallies = VoteTallies.from_votes(votes)
    comparison_keys = votes.comparisons.compute_keys()

    def describe_top_items(scores: np.ndarray) -> list[NotableItem]:
        indices = _find_top_indices(scores, comparison_keys)
        selected_votes = votes.filter(np.isin(votes.comparison_index, indices))
        return [_describe_item(spool, selected_votes, camps, index) for index in indices.tolist()]

    second_counts, _, first_counts = votes.choice_counts
    minority_counts = np.minimum(first_counts, second_counts)
    return NotableItems(
        contested=describe_top_items(minority_counts * (1.5 - tallies.majority_probability)),
        dividing=describe_top_items(_compute_camp_opposition(votes, camps)) if camps.camps else [],
        worth_another_vote=describe_top_items(tallies.posterior_variance * (tallies.vote_counts > 0)),
        model_disagrees=describe_top_items(compute_reward_disagreement(scored_votes)),
    )


def _find_top_indices(scores: np.ndarray, tiebreak_keys: np.ndarray) -> np.ndarray:
    """The indices of the largest positive scores, in decreasing order."""
    indices = np.flatnonzero(scores > 0)
    if len(indices) > _MAX_ITEMS:
        min_score = np.partition(scores[indices], -_MAX_ITEMS)[-_MAX_ITEMS]
        indices = indices[scores[indices] >= min_score]
    return indices[np.lexsort((tiebreak_keys[indices], -scores[indices]))[:_MAX_ITEMS]]


def _compute_camp_opposition(votes: Votes, camps: CampAnalysis) -> np.ndarray:
    """For each comparison, the weaker of the strongest camp preference for each response."""
    mean_choices, vote_counts = compute_camp_choices(votes, camps.get_vote_camps(votes), len(camps.camps))
    shrunk_choices = mean_choices * vote_counts / (vote_counts + 1)  # [camps, comparisons]
    return np.minimum(shrunk_choices.max(axis=0), -shrunk_choices.min(axis=0))


def _describe_item(spool: Spool, votes: Votes, camps: CampAnalysis, comparison_index: int) -> NotableItem:
    votes = votes.filter(votes.comparison_index == comparison_index)
    vote_camps = camps.get_vote_camps(votes)
    comparisons = votes.comparisons
    response_indices = [comparisons.first[comparison_index], comparisons.second[comparison_index]]
    first_record, second_record = to_records(spool.take_rows(comparisons.responses.record_index[response_indices]))
    first_index, second_index = comparisons.responses.index_in_record[response_indices].tolist()

    record = second_record if second_record.has_context and not first_record.has_context else first_record
    judgments = [judgment for judgment in record.judgments if {judgment.a, judgment.b} == {first_index, second_index}]
    item = next((judgment.item for judgment in judgments if judgment.item), record.item)
    return NotableItem(
        item=item and create_excerpt(item, _MAX_NAME_CHARS),
        turn=record.turn,
        prompt=_format_messages(record.to_messages()),
        ties=int(np.sum(votes.choice == 0)),
        sides=[
            _describe_response(first_record.responses[first_index], vote_camps[votes.choice > 0], len(camps.camps)),
            _describe_response(second_record.responses[second_index], vote_camps[votes.choice < 0], len(camps.camps)),
        ],
    )


def _describe_response(response: Response, vote_camps: np.ndarray, camp_count: int) -> ItemResponse:
    """`vote_camps` has the camp index of each vote for `response`."""
    return ItemResponse(
        text=None if response.text is None else _format_messages(response.to_messages()),
        author=response.author and create_excerpt(response.author, _MAX_NAME_CHARS),
        votes=len(vote_camps),
        reward=response.reward,
        by_camp=np.bincount(vote_camps[vote_camps >= 0], minlength=camp_count).tolist(),
    )


def _format_messages(messages: list[Message]) -> str:
    last_messages = messages[-_MAX_MESSAGES:]
    return format_transcript(
        [Message(message.role, create_excerpt(message.content, _MAX_MESSAGE_CHARS)) for message in last_messages]
    )
