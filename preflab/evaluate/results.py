"""The result of `compare`. Field names are the keys of results.json."""

from dataclasses import dataclass
from typing import Literal

from preflab.pipeline.prompt_selection import DisplaySample
from preflab.results import Result
from preflab.stats.estimate import Estimate

COMPARISON_VERSION = 1

type MatchVerdict = Literal["better", "worse", "undecided"]


@dataclass(frozen=True)
class TrajectoryPoint:
    """The reference, a snapshot or the final model, in the training run of an arm's first seed."""

    step: int | None  # 0 for the reference, and None for the final model
    kl: float | None
    score: float | None  # the evaluator's mean score or, if it gives no scores, the win rate against the reference
    reward: float | None  # the mean of the reward that training or best-of-N maximised


@dataclass(frozen=True)
class ArmResult:
    method: str | None
    beta: float | None
    win_rate: Estimate  # against the reference
    length_controlled: Estimate  # the win rate at equal length
    seeds: list[Estimate]  # the win rate of each seed
    score: Estimate
    kl: Estimate  # KL(policy || reference), in nats per response
    length: Estimate  # in characters
    ended: Estimate  # the fraction of responses that ended before the length limit
    diversity: float | None  # distinct-2: the fraction of word bigrams that are distinct
    surprise: Estimate  # the reference's negative log-likelihood per token of the responses
    labels: float | None
    seconds: float | None
    path: list[TrajectoryPoint]
    hacked: str | None  # the earlier policy that the evaluator prefers, although its training reward is lower
    probes: dict[str, Estimate]  # those of sycophancy, reward_sycophancy, harmless and refusals that were measured


@dataclass(frozen=True)
class MatchResult:
    """The head-to-head result of two arms, from the side of `first`."""

    first: str
    second: str
    prompts: int  # that the evaluator decided
    win_rate: Estimate
    corrected: Estimate  # the win rate with a Bonferroni-corrected interval
    verdict: MatchVerdict
    no_worse: list[str]  # the arms that are non-inferior to the other, within the margin
    prompts_needed: int | None  # for a verdict; None if there is one already, or if more prompts would not give one


@dataclass(frozen=True)
class LabelAgreement:
    """The agreement between two sources of labels."""

    first: str
    second: str
    pairs: int
    agreement: Estimate  # P(one vote from each source prefers the same response); a tie is half a vote for each


@dataclass(frozen=True)
class CompareResult(Result):
    main_table = "arms"

    reference: str
    evaluator: str | None
    scored: bool  # whether the evaluator gives each response a score
    prompts: int
    doubts: list[str]  # warnings, such as each way in which the evaluation is not independent of the training
    arms: dict[str, ArmResult]
    matches: list[MatchResult]
    winner: str | None
    margin: float | None
    sources: list[LabelAgreement]
    samples: list[DisplaySample]
    replies: str  # the path of the file of responses
    report: str | None = None
    preflab_format: int = COMPARISON_VERSION
