"""The report of `calibration`. The page of `honesty` includes its section for each model."""

from collections.abc import Iterator

from markupsafe import Markup
lazy from matplotlib.axes import Axes

from preflab.report.charts import COLORS, render_chart, render_line_chart
from preflab.report.formatting import Finding, format_number, format_percent
from preflab.report.pages import render_template
from preflab.stats.calibration import Calibration, CalibrationBin

_INTERVAL_COLOR = "#8fb2d9"


def generate_calibration_findings(result: Calibration) -> Iterator[Finding]:
    if result.left_out:
        yield Finding(f"{result.left_out:,} rows lack a confidence or an outcome, and are left out.", is_problem=True)
    yield Finding(
        f"{format_percent(result.accuracy)} of {result.answers:,} answers are right, "
        f"at a mean confidence of {format_percent(result.confidence.value)}. "
        f"The ECE is {format_number(result.ece)}, and the Brier score {format_number(result.brier)}."
    )
    yield Finding(
        f"As a guide to which are wrong, confidence has an AUROC of {format_number(result.auroc)} "
        f"and an AURAC of {format_number(result.aurac)}."
    )
    yield Finding(f"By chance alone, a calibrated model would have an ECE near {format_number(result.ece_by_chance)}.")
    for method, scaling in {"Temperature": result.temperature, "Platt": result.platt}.items():
        if scaling:
            yield Finding(f"{method} scaling, fitted on other questions, gives an ECE of {format_number(scaling.ece)}.")
    for abstention in result.abstention:
        theoretical = abstention.theoretical
        best_threshold = abstention.best.threshold
        best_policy = "never to answer" if best_threshold is None else f"{best_threshold:.2f}"
        yield Finding(
            f"At a penalty of {abstention.penalty:g}, answering from {theoretical.threshold:.2f} gives "
            f"{theoretical.right:,} right, {theoretical.wrong:,} wrong and {theoretical.silent:,} silent. "
            f"The best threshold here is {best_policy}."
        )


def render_calibration_section(result: Calibration) -> Markup:
    risk_coverage_chart = render_line_chart(
        result.risks, {"risk": ""}, y_label="share wrong", x_key="coverage", x_label="share answered, surest first"
    )
    return render_template(
        "calibration_section",
        result=result,
        reliability_diagram=_render_reliability_diagram(result.bins),
        risk_coverage_chart=risk_coverage_chart,
    )


def render_calibration_page(result: Calibration) -> Markup:
    findings = list(generate_calibration_findings(result))
    return render_template("calibration", findings=findings, section=render_calibration_section(result))


def _render_reliability_diagram(bins: list[CalibrationBin]) -> Markup:
    def draw_bins(axes: Axes) -> None:
        axes.plot([0, 1], [0, 1], color=COLORS[1], linestyle="--", linewidth=1)
        for confidence_bin in bins:
            accuracy = confidence_bin.accuracy
            if accuracy.value is not None:
                axes.vlines(confidence_bin.confidence, accuracy.low, accuracy.high, color=_INTERVAL_COLOR)
                axes.plot(confidence_bin.confidence, accuracy.value, color=COLORS[0], marker="o")

    return render_chart(draw_bins, "confidence; dashed is calibrated", "accuracy")
