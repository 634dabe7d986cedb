"""Charts as inline SVG. Bars and intervals are not drawn here; the templates lay them out in HTML."""

import io
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from markupsafe import Markup
lazy from matplotlib import rc_context
lazy from matplotlib.axes import Axes
lazy from matplotlib.figure import Figure

COLORS = ("#2563a8", "#c2570c", "#3f7d4e", "#8a4fa3", "#b3261e", "#1b8a9b", "#8a6d1b", "#5d6877")
_MAX_MARKED_POINTS = 11


def render_line_chart(
    rows: Sequence[Mapping[str, float | None]],
    legend_labels: Mapping[str, str],
    y_label: str,
    x_key: str = "step",
    x_label: str = "step",
) -> Markup:
    """Plot row[key] against row[x_key] for each key of `legend_labels`. Rows without a value are skipped."""

    def draw_lines(axes: Any) -> None:
        for (key, label), color in zip(legend_labels.items(), COLORS, strict=False):
            points = [(row[x_key], row[key]) for row in rows if row.get(key) is not None]
            if points:
                marker = "o" if len(points) <= _MAX_MARKED_POINTS else ""
                axes.plot(*zip(*points, strict=True), label=label, color=color, marker=marker)
        axes.xaxis.get_major_locator().set_params(integer=x_key == "step")
        if len(legend_labels) > 1 and axes.lines:
            axes.legend(frameon=False)

    return render_chart(draw_lines, x_label, y_label)


def render_margin_histogram(margins: Sequence[float], x_label: str) -> Markup:
    """Reward margins of preferred over other responses. A positive margin agrees with the label."""

    def draw_histogram(axes: Axes) -> None:
        limit = max(*map(abs, margins), 1e-9)
        groups = [[margin for margin in margins if margin > 0], [margin for margin in margins if margin <= 0]]
        axes.hist(groups, 30, range=(-limit, limit), stacked=True, color=COLORS[:2], label=["agrees", "disagrees"])
        axes.legend(frameon=False)

    return render_chart(draw_histogram, x_label, "pairs")


def render_chart(draw: Callable[[Axes], None], x_label: str, y_label: str) -> Markup:
    """Call `draw` on new axes, and return the <svg> element. Equal data gives equal bytes."""
    style: Any = {
        "text.parse_math": False,  # labels may hold a user's text
        "svg.fonttype": "none",
        "svg.hashsalt": x_label + y_label,
        "axes.spines.top": False,
        "axes.spines.right": False,
    }
    buffer = io.StringIO()
    with rc_context(style):
        figure = Figure((4.6, 2.9), layout="constrained")
        axes = figure.add_subplot(xlabel=x_label, ylabel=y_label)
        axes.locator_params(nbins=6)
        draw(axes)
        figure.savefig(buffer, format="svg", metadata=dict.fromkeys(("Date", "Creator", "Format", "Type")))
    document = buffer.getvalue()
    return Markup(document[document.index("<svg") :])
