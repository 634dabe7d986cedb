"""A study's page and terminal summary, assembled from those of its stages' commands."""

from collections.abc import Iterator

from markupsafe import Markup

from preflab.commands.base import AnyCommand
from preflab.report.pages import render_template, set_page_introduction
from preflab.study.custom_stages import RecordStageCommand
from preflab.study.results import StudyResult
from preflab.study.stages import STAGES


def format_study_summary(study: StudyResult) -> Iterator[str]:
    for name, stage in study.stages.items():
        if not stage.result:
            yield f"{name}: {stage.do} will run."
            continue
        command = _create_command(stage.do)
        result = command.decode_result(stage.result)
        label = f"{name} (reused)" if stage.reused else name
        yield f"{label}: {command.format_stage_summary(result)}"
        yield from command.format_stage_details(result)
    if study.report:
        yield f"The report is {study.report}."


def render_study_page(study: StudyResult) -> str:
    stage_views = []
    for name, stage in study.stages.items():
        command = _create_command(stage.do)
        view = {"name": name, "seconds": stage.seconds, "summary": "It will run.", "section": "", "is_headline": False}
        if stage.result and command.stage:
            result = command.decode_result(stage.result)
            view["summary"] = command.format_stage_summary(result)
            view["section"] = Markup(command.render_section(result) or "")
            view["is_headline"] = command.stage.is_headline
        stage_views.append(view)
    with set_page_introduction(study.about):
        return render_template("study", name=study.name, stages=stage_views)


def _create_command(name: str) -> AnyCommand:
    """A study's plugins are no longer registered after it has run. All custom stages have the same report."""
    return STAGES.get_class(name)() if name in STAGES else RecordStageCommand()
