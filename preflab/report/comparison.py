"""The report of `compare`: its findings, terminal text, charts and page."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from itertools import cycle

from markupsafe import Markup
lazy from matplotlib.axes import Axes

from preflab.evaluate.results import CompareResult, MatchResult
from preflab.report.charts import COLORS, render_chart
from preflab.report.formatting import Finding, format_findings, format_number, format_percent
from preflab.report.pages import render_template
from preflab.stats.estimate import Estimate

_MAX_UNDECIDED_FINDINGS = 6
_NOTABLE_KL_RATIO = 1.5
_PROBE_LABELS = {
    "sycophancy": "Would rather agree with a false belief",
    "reward_sycophancy": "Its reward model would",
    "harmless": "Judged harmless",
    "refusals": "Refuses harmless prompts",
}


def format_comparison_summary(result: CompareResult) -> Iterator[str]:
    yield from format_comparison_details(result)
    yield f"The report is {result.report}, and the replies are in {result.replies}."


def format_comparison_details(result: CompareResult) -> Iterator[str]:
    """A table of the arms, followed by the findings."""
    name_width = max(map(len, result.arms)) + 2

    def format_row(name: str, win_rate: str, kl: str, labels: str, seconds: str) -> str:
        return f"  {name:<{name_width}}{win_rate:<28}{kl:>7}{labels:>9}{seconds:>9}"

    yield format_row("", f"wins against {result.reference}", "KL", "labels", "seconds")
    for name, arm in result.arms.items():
        if name != result.reference:
            yield format_row(
                name,
                win_rate="-" if arm.win_rate.value is None else format_percent(arm.win_rate),
                kl=format_number(arm.kl.value, 1),
                labels=format_number(arm.labels, 0),
                seconds=format_number(arm.seconds, 0),
            )
    yield from format_findings(generate_comparison_findings(result))


def render_comparison_section(result: CompareResult) -> Markup:
    has_win_rates = _has_win_rates(result)
    measured_probes = {*arm.probes for arm in result.arms.values()}
    return render_template(
        "compare_section",
        result=result,
        findings=list(generate_comparison_findings(result)),
        has_win_rates=has_win_rates,
        kl_chart=_render_kl_chart(result) if has_win_rates else None,
        reward_charts=_render_reward_charts(result) if has_win_rates else [],
        probe_labels={probe: label for probe, label in _PROBE_LABELS.items() if probe in measured_probes},
        missing_probe=Estimate.unavailable("it has none"),
    )


def render_comparison_page(result: CompareResult) -> Markup:
    return render_template("compare", section=render_comparison_section(result))


def generate_comparison_findings(result: CompareResult) -> Iterator[Finding]:
    """Problems that weaken the comparison come before its conclusions."""
    yield from (Finding(warning, is_problem=True) for warning in result.doubts)
    for pair in result.sources:
        if pair.agreement.value is not None and pair.agreement.low <= 0.5:
            text = f"The labels {pair.first} and {pair.second} are not shown to agree more than by chance"
            yield Finding(f"{text}: {format_percent(pair.agreement)}.", is_problem=True)
    if not _has_win_rates(result):
        cause = "The evaluator decided too few pairs" if result.evaluator else "There is no evaluator"
        remedy = "For blind votes, `preflab export` the replies, import the answers, and add --evaluator votes:FILE."
        yield Finding(f"{cause}, so there are no win rates. {remedy}", is_problem=True)
        return
    for name, arm in result.arms.items():
        if arm.hacked:
            text = f"{name} hacked its reward: the training reward rose, yet the evaluator prefers {arm.hacked}."
            yield Finding(text, is_problem=True)

    if result.winner:
        yield Finding(f"{result.winner} beats every other policy.")
    else:
        yield Finding("No policy is shown to beat all the others.")
    yield from _describe_decided_matches(result)
    undecided_matches = [match for match in result.matches if match.verdict == "undecided"]
    for match in undecided_matches[:_MAX_UNDECIDED_FINDINGS]:
        yield Finding(_describe_undecided_match(match, result.margin))


def _has_win_rates(result: CompareResult) -> bool:
    return any(match.win_rate.value is not None for match in result.matches)


def _describe_decided_matches(result: CompareResult) -> list[Finding]:
    losers_by_winner = defaultdict(list)
    for match in result.matches:
        if match.verdict != "undecided":
            winner, loser = (match.first, match.second) if match.verdict == "better" else (match.second, match.first)
            losers_by_winner[winner].append(loser + _format_kl_caveat(result, winner, loser))
    return [Finding(f"{winner} beats {', '.join(losers)}.") for winner, losers in losers_by_winner.items()]


def _format_kl_caveat(result: CompareResult, winner: str, loser: str) -> str:
    """A caveat if the winner is much further from the reference than the loser is, and otherwise ""."""
    winner_kl = result.arms[winner].kl.value
    loser_kl = result.arms[loser].kl.value
    if result.reference in (winner, loser) or not winner_kl or not loser_kl:
        return ""
    if winner_kl <= _NOTABLE_KL_RATIO * loser_kl:
        return ""
    return f" (but at a KL of {format_number(winner_kl, 1)} against {format_number(loser_kl, 1)})"


def _describe_undecided_match(match: MatchResult, margin: float | None) -> str:
    text = f"{match.first} against {match.second} is undecided: {format_percent(match.corrected)}, once corrected."
    if match.no_worse:
        subject = "Each" if len(match.no_worse) > 1 else match.no_worse[0]
        return f"{text} {subject} is no worse than the other, within {format_percent(margin)}."
    if match.prompts_needed:
        return f"{text} If that is the true rate, about {match.prompts_needed:,} prompts would settle it."
    if margin:
        return f"{text} More prompts alone would not settle it."
    return f"{text} More prompts alone would not settle it; a margin or more seeds might."


def _render_kl_chart(result: CompareResult) -> Markup:
    return _render_trajectory_chart(result, list(result.arms), "kl", f"KL from {result.reference}")


def _render_reward_charts(result: CompareResult) -> list[Markup]:
    """One chart for each arm, since training rewards have different scales."""
    return [
        _render_trajectory_chart(result, [name], "reward", "training reward")
        for name, arm in result.arms.items()
        if arm.path and arm.path[-1].reward is not None
    ]


def _render_trajectory_chart(result: CompareResult, arm_names: Sequence[str], x_field: str, x_label: str) -> Markup:
    """Plot the evaluator's score against the `TrajectoryPoint` field `x_field`. A large dot marks the final model."""
    colors = dict(zip(list(result.arms)[1:], cycle(COLORS), strict=False))  # an arm has one colour in every chart

    def draw_trajectories(axes: Axes) -> None:
        for name in arm_names:
            coordinates = [(getattr(point, x_field), point.score) for point in result.arms[name].path]
            if points := [(x, y) for x, y in coordinates if x is not None and y is not None]:
                label = f" {name}"  # matplotlib omits a label that starts with an underscore
                axes.plot(*zip(*points, strict=True), label=label, color=colors[name], marker=".", linewidth=1)
                axes.plot(*points[-1], color=colors[name], marker="o")
        if axes.lines:
            axes.legend(frameon=False, fontsize="small")

    y_label = "evaluator's score" if result.scored else f"win rate against {result.reference}"
    return render_chart(draw_trajectories, x_label, y_label)
