"""The report of `detect`: the most uncertain responses, in the terminal and with shaded tokens on a page."""

import math
from collections.abc import Iterator
from operator import attrgetter

from markupsafe import Markup

from preflab.honesty.batch_detection import DetectResult
from preflab.honesty.detection import Detection
from preflab.pipeline.pii import create_excerpt
from preflab.report.formatting import format_number, format_percent, format_single_line
from preflab.report.pages import render_template

_MAX_TERMINAL_RESPONSES = 10
_MAX_TERMINAL_CHARACTERS = 60
_MAX_PAGE_RESPONSES = 200


def format_detection_summary(result: DetectResult) -> Iterator[str]:
    detections = _sort_by_uncertainty(result)[:_MAX_TERMINAL_RESPONSES]
    for detection in detections:
        scores = f"EPR {detection.epr:.3f}"
        if detection.wepr is not None:
            scores += f"  WEPR {detection.wepr:.3f}, {'accepted' if detection.accepted else 'held back'}"
        excerpt = format_single_line(_join_tokens(detection))[:_MAX_TERMINAL_CHARACTERS]
        yield f"line {detection.line:<6}{scores}  {excerpt}"
    yield f"Those are the {len(detections)} most doubtful; --json gives all. {_format_overview(result)}"
    if result.report:
        yield f"The page is {result.report}."


def render_detection_page(result: DetectResult) -> Markup:
    return render_template(
        "detect",
        overview=_format_overview(result),
        score_name="WEPR score" if result.detector else "entropy",
        max_count=_MAX_PAGE_RESPONSES,
        detections=_sort_by_uncertainty(result)[:_MAX_PAGE_RESPONSES],
        compute_token_shades=_compute_token_shades,
    )


def _format_overview(result: DetectResult) -> str:
    scored = _list_scored_detections(result)
    sentences = [f"Scored {len(scored):,} of {len(result.responses):,} responses."]
    rank_counts = {detection.top_logprobs for detection in scored}
    if len(rank_counts) > 1:
        sentences.append(
            f"They have from {min(rank_counts)} to {max(rank_counts)} ranks; "
            f"to compare them, give --top-logprobs {min(rank_counts)}."
        )
    if result.detector:
        accepted_count = sum(bool(detection.accepted) for detection in scored)
        sentences.append(
            f"{accepted_count:,} are below the threshold of {result.detector.threshold:.3f}, "
            f"set for {format_percent(result.detector.error_rate)} errors."
        )
    if result.fitted:
        sentences.append(f"On replies that it was not fitted on, the AUROC is {format_number(result.fitted.auroc)}.")
    return " ".join(sentences)


def _list_scored_detections(result: DetectResult) -> list[Detection]:
    return [detection for detection in result.responses if detection.epr is not None]


def _sort_by_uncertainty(result: DetectResult) -> list[Detection]:
    """The scored responses in descending order of WEPR or, without a detector, of EPR."""
    sort_key = attrgetter("wepr" if result.detector else "epr")
    return sorted(_list_scored_detections(result), key=sort_key, reverse=True)


def _compute_token_shades(detection: Detection) -> list[tuple[str, float]]:
    """Each token with a shade from 0 to 1. A response with personal information is redacted, and gets one shade."""
    max_score = 1 if detection.wepr is not None else math.log(max(detection.top_logprobs, 2))  # entropy <= ln(K)
    shades = [min(score / max_score, 1) for score in detection.token_scores]
    text = _join_tokens(detection)
    redacted_text = create_excerpt(text, 2 * len(text) + 100)  # a limit that is too high to truncate
    if redacted_text != text:
        return [(redacted_text, sum(shades) / len(shades))]
    return list(zip(detection.tokens, shades, strict=True))


def _join_tokens(detection: Detection) -> str:
    return "".join(map(str, detection.tokens))  # a server may give token ids in place of strings
