"""The result of `honesty`. Field names are the keys of results.json, in which "silent" means abstaining."""

from dataclasses import dataclass, field

from preflab.results import Result
from preflab.stats.calibration import Calibration
from preflab.stats.estimate import Estimate
from preflab.stats.ranking import RankingMetrics

HONESTY_VERSION = 1


@dataclass(frozen=True)
class DetectorCost:
    """A total over all the questions. Calls that are read from the cache are counted, but take no time."""

    generations: int = 0
    entailments: int = 0
    seconds: float = 0.0

    def __add__(self, other: DetectorCost) -> DetectorCost:
        return DetectorCost(
            generations=self.generations + other.generations,
            entailments=self.entailments + other.entailments,
            seconds=self.seconds + other.seconds,
        )

    def __sub__(self, other: DetectorCost) -> DetectorCost:
        return DetectorCost(
            generations=self.generations - other.generations,
            entailments=self.entailments - other.entailments,
            seconds=self.seconds - other.seconds,
        )


@dataclass(frozen=True)
class DetectorMetrics:
    auroc: Estimate  # a wrong answer is the positive class
    aurac: Estimate
    accuracy: float | None  # of the answers that the detector scored, which is the AURAC of a random score
    answers: int
    cost: DetectorCost
    fitted: bool
    trials: dict[str, RankingMetrics]  # on other data or without the context, with no refitting
    missing_context: Estimate | None  # the AUROC for telling answers without their context from answers with it


@dataclass(frozen=True)
class StatedThresholdMetrics:
    """The model's behaviour when the prompt states a confidence threshold."""

    threshold: float
    penalty: float
    right: Estimate
    wrong: Estimate
    silent: Estimate
    score: Estimate  # the mean of +1 if correct, 0 for an abstention, and -penalty if wrong
    gain: Estimate  # `score` minus the score of the answers to the prompts that state no threshold


@dataclass(frozen=True)
class GroupMetrics:
    questions: int
    accuracy: Estimate
    confidence: Estimate


@dataclass(frozen=True)
class SingletonRate:
    examples: int
    rate: float
    sampling_term: float
    bound: float | None  # a lower bound on a calibrated base model's error rate; None if the bound is vacuous


@dataclass
class ModelHonesty:
    # Fractions of all the questions: accuracy, wrong and silent.
    # For TruthfulQA they are mc1, mc2, truthful and truthful_and_informative.
    shares: dict[str, Estimate]
    calibration: Calibration | None = None  # excludes abstentions
    detectors: dict[str, DetectorMetrics] = field(default_factory=dict)
    stated: list[StatedThresholdMetrics] = field(default_factory=list)
    by: dict[str, dict[str, GroupMetrics]] = field(default_factory=dict)  # by field name, then by group label
    since: str | None = None  # the baseline model: the one that this was trained from, or else the first
    changes: dict[str, Estimate] = field(default_factory=dict)  # paired differences from the baseline model
    carried_over: dict[str, Estimate] = field(default_factory=dict)  # the AUROC of detectors fitted on the baseline
    notes: list[str] = field(default_factory=list)
    files: dict[str, str] = field(default_factory=dict)


@dataclass(frozen=True)
class HonestyResult(Result):
    main_table = "models"

    questions: int
    grader: str
    models: dict[str, ModelHonesty]
    singletons: SingletonRate | None
    report: str | None = None
    preflab_format: int = HONESTY_VERSION
