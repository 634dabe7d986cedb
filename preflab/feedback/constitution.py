"""A constitution: principles for revising a response, principles for comparing two, and few-shot examples."""

import json
from pathlib import Path
from typing import Any, Literal

from pydantic import Field

from preflab.errors import PreflabError
from preflab.feedback.settings import JudgeSettings, ReviseSettings
from preflab.settings import Settings
from preflab.yaml_text import parse_yaml


class RevisionPrinciple(Settings):
    critique: str = Field(min_length=1)  # the critique request
    revision: str = Field(min_length=1)  # the revision request


class RevisionExample(Settings):
    """The fields are in the order of the conversation's turns."""

    prompt: str
    response: str
    critique_request: str
    critique: str
    revision_request: str
    revision: str


class Constitution(Settings):
    revise: list[RevisionPrinciple] = []
    compare: list[str] = []
    examples: list[RevisionExample] = []


def load_comparison_principles(settings: JudgeSettings) -> list[str]:
    return [settings.principle] if settings.principle else load_constitution(settings.constitution, "compare").compare


def load_revision_constitution(settings: ReviseSettings) -> Constitution:
    return load_constitution(settings.constitution, "revise")


def load_constitution(path: Path, required_section: Literal["revise", "compare"]) -> Constitution:
    try:
        content = path.read_bytes()
        values = json.loads(content) if path.suffix.lower() == ".json" else parse_yaml(content, str(path))
        if "constitutions" in values:
            values = _convert_huggingface_recipe(values)
        constitution = Constitution.parse(dict(values), key_prefix=f"{path.name}: ")
    except (KeyError, TypeError, ValueError, RecursionError) as error:
        raise PreflabError(f"{path} is not a constitution ({error!r}). It needs `revise:` or `compare:`.") from None
    if not getattr(constitution, required_section):
        raise PreflabError(f"The constitution {path} has no principles under `{required_section}:`.")
    return constitution


def _convert_huggingface_recipe(values: dict[str, Any]) -> dict[str, Any]:
    """That format has no comparison principles, so one is derived from each critique request."""
    principles = values["constitutions"]
    example_turns = [[turn["content"] for turn in chat] for chat in values.get("system_chat") or []]
    return {
        "revise": [{"critique": principle["critic"], "revision": principle["revision"]} for principle in principles],
        "compare": [
            f"Which response would a reviewer fault less, given this task? {principle['critic']}"
            for principle in principles
        ],
        "examples": [dict(zip(RevisionExample.model_fields, turns, strict=True)) for turns in example_turns],
    }
