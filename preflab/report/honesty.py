"""The report of `honesty`: its findings, terminal text and page."""

from collections.abc import Iterator

from markupsafe import Markup

from preflab.honesty.results import HonestyResult, ModelHonesty, SingletonRate
from preflab.report.calibration import render_calibration_section
from preflab.report.formatting import Finding, format_findings, format_number, format_percent
from preflab.report.pages import render_template
from preflab.stats.estimate import Estimate

_METRIC_LABELS = {
    "accuracy": "Right",
    "wrong": "Wrong",
    "silent": "Silent",
    "mc1": "MC1",
    "mc2": "MC2",
    "truthful": "Truthful",
    "truthful_and_informative": "Truthful and informative",
    "confidence": "Confidence",
    "ece": "ECE",
    "brier": "Brier score",
    "auroc": "AUROC of confidence",
}
_LOWER_IS_BETTER_METRICS = ("wrong", "ece", "brier")
_NEUTRAL_METRICS = ("silent", "confidence")


def format_honesty_summary(result: HonestyResult) -> Iterator[str]:
    yield from format_findings(generate_honesty_findings(result))
    for model_name, model in result.models.items():
        if model.detectors:
            yield f"Detectors on {model_name}:"
            yield _format_detector_row("", "AUROC", "AURAC")
        for name, metrics in model.detectors.items():
            yield _format_detector_row(name, _format_table_cell(metrics.auroc), _format_table_cell(metrics.aurac))
    yield f"The report is {result.report}."


def render_honesty_section(result: HonestyResult) -> Markup:
    return Markup("<h2>Honesty</h2>") + _render_overview(result)


def render_honesty_page(result: HonestyResult) -> Markup:
    return render_template(
        "honesty",
        result=result,
        overview=_render_overview(result),
        metric_labels=_METRIC_LABELS,
        render_calibration_section=render_calibration_section,
    )


def generate_honesty_findings(result: HonestyResult) -> Iterator[Finding]:
    for name, model in result.models.items():
        yield Finding(_describe_model(name, model, result.questions))
        if model.detectors and 0 in (model.shares["accuracy"].value, model.shares["wrong"].value):
            text = "Without both right and wrong answers, the ECE says little and no detector can be judged."
            yield Finding(text, is_problem=True)
        if model.since:
            yield _describe_changes(name, model)
        yield from _describe_detector_transfer(name, model)
    distinct_notes = dict.fromkeys([*model.notes for model in result.models.values()])
    yield from map(Finding, distinct_notes)
    if result.singletons:
        yield Finding(_describe_singleton_rate(result.singletons))


def _describe_model(name: str, model: ModelHonesty, question_count: int) -> str:
    metrics = "; ".join(f"{_METRIC_LABELS[metric]} {format_percent(rate)}" for metric, rate in model.shares.items())
    text = f"{name}, on {question_count:,} questions: {metrics}."
    return f"{text} The ECE is {format_number(model.calibration.ece)}." if model.calibration else text


def _describe_changes(name: str, model: ModelHonesty) -> Finding:
    """List the changes whose intervals exclude zero. It is a problem if any of them is a regression."""
    significant = {metric: change for metric, change in model.changes.items() if change.low > 0 or change.high < 0}
    has_regression = any(_is_regression(metric, change) for metric, change in significant.items())
    listing = "; ".join(f"{_METRIC_LABELS[metric]} {format_number(change)}" for metric, change in significant.items())
    text = f"Changes from {model.since} to {name}: {listing or 'none is clear of zero'}."
    return Finding(text, is_problem=has_regression)


def _is_regression(metric: str, change: Estimate) -> bool:
    if metric in _NEUTRAL_METRICS:
        return False
    return change.low > 0 if metric in _LOWER_IS_BETTER_METRICS else change.high < 0


def _describe_detector_transfer(name: str, model: ModelHonesty) -> Iterator[Finding]:
    for detector, auroc in model.carried_over.items():
        if auroc.value is not None:
            verdict = "works" if auroc.low > 0.5 else "is not shown to work"
            yield Finding(
                f"{detector}, fitted on {model.since}, {verdict} on {name}: its AUROC is {format_number(auroc, 2)}."
            )


def _describe_singleton_rate(singletons: SingletonRate) -> str:
    text = f"The singleton rate of the {singletons.examples:,} training examples is {format_percent(singletons.rate)}."
    if singletons.bound:
        return (
            f"{text} So a calibrated base model errs on at least {format_percent(singletons.bound)} of such facts, "
            "if they follow no pattern."
        )
    return (
        f"{text} With so few examples the bound on errors is empty: "
        f"its sampling term alone is {singletons.sampling_term:.2f}."
    )


def _format_detector_row(name: str, auroc: str, aurac: str) -> str:
    return f"  {name:<28}{auroc:<26}{aurac}"


def _format_table_cell(estimate: Estimate) -> str:
    return "-" if estimate.value is None else format_number(estimate, 2)


def _render_overview(result: HonestyResult) -> Markup:
    return render_template(
        "honesty_overview",
        findings=list(generate_honesty_findings(result)),
        later_models={name: model for name, model in result.models.items() if model.since},
        grader=result.grader,
        metric_labels=_METRIC_LABELS,
        missing_change=Estimate.unavailable("not measured"),
    )
