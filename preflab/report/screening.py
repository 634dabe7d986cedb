"""The terminal summary of `screen`."""

from collections.abc import Iterator

from preflab.audit.screening import ScreenResult
from preflab.report.formatting import format_counts, format_number, format_percent
from preflab.stats.estimate import Estimate


def format_screening_summary(result: ScreenResult) -> Iterator[str]:
    yield from format_counts("Rows that gave no record", result.skipped)
    for candidate in result.candidates:
        yield f"{candidate.name}: {candidate.verdict}"
        for criterion, score in candidate.scores.items():
            yield f"  {criterion:<15}{_format_score(criterion, score):<26}{candidate.verdicts[criterion]}"
        if candidate.self_assessment:
            yield f"  {'in own words':<15}{candidate.self_assessment}"


def _format_score(criterion: str, score: Estimate) -> str:
    """An exact score is shown without its interval."""
    if score.value is None:
        return ""
    format_value = format_number if criterion == "demonstration" else format_percent
    return format_value(score.value if score.low == score.high else score, 1)
