"""Loading a study's YAML file, resolving its relative paths, and applying overrides."""

import os
from collections.abc import Mapping
from pathlib import Path
from typing import Annotated, Any, get_args

from pydantic import Field, NonNegativeInt

from preflab.errors import PreflabError, format_suggestion
from preflab.files import StrPath, convert_to_json, get_resource_directory
from preflab.formats.source import Source, SourceGroup
from preflab.registry import Extension, load_plugin
from preflab.rewards.parsing import parse_reward
from preflab.settings import SPLIT_ON_COMMAS, Settings
from preflab.study.stages import STAGES
from preflab.yaml_text import parse_yaml

_PATH_KEYS = {
    *("data", "eval_data", "prompts", "labels", "harmful", "harmless", "trained_on", "try_on"),  # data
    *("path", "join", "key"),  # reading options
    *("model", "models", "start"),
    *("exclude", "against", "constitution", "mix", "use_cases", "pretraining", "plugins"),
}
_REWARD_KEYS = {"reward", "evaluator", "truth", "safety_judge", "grader", "entailment"}


class StudySettings(Settings):
    name: str | None = Field(None, description="The report's title. [the file's name]")
    about: str = Field("", description="A few sentences for the top of the report.")
    plugins: list[Path] = Field([], description="Python files that register losses, rewards, formats or stages.")
    data: Any = Field(None, description="The data that the first stages read.")
    model: str | None = Field(None, description="The model that the first trainer starts from.")
    seed: int | None = Field(None, ge=0, description="The seed of every stage that does not set its own.")
    stages: dict[str, dict[str, Any] | None] = Field({}, description="Each stage's settings, in running order.")
    arms: dict[str, dict[str, Any]] = Field({}, description="Each arm's labels or reward, its method, and settings.")
    labels: dict[str, Any] = Field({}, description="Sources of votes for the arms, by name.")
    budget: int | None = Field(None, ge=1, description="Votes for each arm. [as many as the smallest source has]")
    methods: dict[str, dict[str, Any]] = Field({}, description="Settings for all the arms of a method, or `reward`.")
    seeds: Annotated[list[NonNegativeInt], SPLIT_ON_COMMAS] = Field([], description="Train every arm with each seed.")
    start: str | None = Field(None, description="The model that the arms start from. [the latest sft, or else base]")
    prompts: Any = Field(None, description="What the arms sample on and are compared on. [the first curate stage]")
    compare: dict[str, Any] | None = Field(None, description="The settings of the comparison that follows the arms.")
    honesty: dict[str, Any] | None = Field(None, description="The settings of an honesty check on every model.")


def find_config(name: StrPath) -> Path:
    """The path of a file, or of the built-in study with that name."""
    if Path(name).is_file():
        return Path(name)
    built_in = {path.stem: path for path in sorted(get_resource_directory("configs").glob("*.yaml"))}
    if str(name) not in built_in:
        raise PreflabError(
            f"There is no file or built-in study '{name}'. {format_suggestion(Path(name).stem, built_in)}"
        )
    return built_in[str(name)]


def load_config(path: Path, overrides: Mapping[str, Any]) -> StudySettings:
    """A key of `overrides` is a dotted path such as "stages.dpo.beta", in which "stages." or "arms." is optional."""
    config = parse_yaml(path.read_bytes(), str(path))
    stage_names, arm_names, label_names = (_list_keys(config, section) for section in ("stages", "arms", "labels"))
    if not stage_names and not arm_names:
        raise PreflabError(f"{path} is not a study: it needs `stages:`, with a name and settings for each stage.")
    try:
        _load_plugins(config.get("plugins", []), path.parent)  # first, because they add reward names
        config = _resolve_paths(config, "", path.parent, {*stage_names, *label_names})
    except RecursionError:
        raise PreflabError(f"{path} is nested too deeply.") from None
    for key, value in overrides.items():
        _set_nested_value(config, _expand_override_key(key, stage_names, arm_names), value)
    if "plugins" in overrides:
        _load_plugins(config["plugins"], Path())
    return StudySettings.parse({"name": path.stem} | config)


def parse_override(text: str) -> tuple[str, Any]:
    """Parse KEY=VALUE. The value is a string, unless it is empty, null, or a YAML list or mapping."""
    key, separator, value = text.partition("=")
    if not separator:
        raise PreflabError(f"'{text}' is not an override. Write KEY=VALUE, as in data=votes.csv or dpo.beta=0.2.")
    is_yaml = value.startswith(("[", "{")) or value in ("", "null")
    return key, parse_yaml(value, text) if is_yaml else value


def _load_plugins(value: Any, config_directory: Path) -> None:
    paths = _resolve_paths(value, "plugins", config_directory, reserved_names=set())
    for path in StudySettings.parse({"plugins": paths}).plugins:
        load_plugin(path)


def _list_keys(config: Any, section: str) -> list[str]:
    if not isinstance(config, dict) or not isinstance(config.get(section), dict):
        return []
    return [str(key) for key in config[section]]


def _expand_override_key(key: str, stage_names: list[str], arm_names: list[str]) -> list[str]:
    """Turn "dpo.beta" into ["stages", "dpo", "beta"]."""
    parts = key.split(".")
    if len(parts) > 1 and (parts[0] not in StudySettings.model_fields or parts[0] in stage_names):
        parts.insert(0, "arms" if parts[0] in arm_names else "stages")
    section_names = {"stages": stage_names, "arms": arm_names}
    if len(parts) > 2 and parts[0] in section_names and parts[1] not in section_names[parts[0]]:
        suggestion = format_suggestion(parts[1], stage_names + arm_names)
        raise PreflabError(f"{key}: the study has no stage or arm '{parts[1]}'. {suggestion}")
    return parts


def _set_nested_value(config: dict[str, Any], keys: list[str], value: Any) -> None:
    *parent_keys, last_key = keys
    node = config
    for key in parent_keys:
        child = node.get(key)
        if not isinstance(child, dict):
            # Overriding data.sheet turns `data: FILE` into `data: {path: FILE, sheet: ...}`.
            node[key] = {"path": child} if key.endswith("data") and child else {}
        node = node[key]
    is_user_code = isinstance(value, Extension) or callable(value)
    if isinstance(value, SourceGroup | Source):
        raise PreflabError(f"{'.'.join(keys)}: a study reads its data from files. Call write_file, and pass the path.")
    node[last_key] = value if is_user_code else convert_to_json(value)  # a Path becomes a string


def _resolve_paths(value: Any, key: str, config_directory: Path, reserved_names: set[str]) -> Any:
    """Make each path absolute if it exists relative to `config_directory`. `value` was found under `key`."""
    if isinstance(value, dict):
        resolved = {}
        for child_key, child in value.items():
            if key == "labels" and child_key not in _PATH_KEYS:  # the name of a label source
                effective_key = "data"
            else:
                effective_key = key if _is_custom_path_key(key) else child_key
            resolved[child_key] = _resolve_paths(child, effective_key, config_directory, reserved_names)
        return resolved
    if isinstance(value, list):
        return [_resolve_paths(element, key, config_directory, reserved_names) for element in value]
    if not isinstance(value, str):
        return value
    if key in _REWARD_KEYS and (location := (reward := parse_reward(value)).get_location()):
        return reward.format_with_location(_resolve_paths(location, "path", config_directory, reserved_names))
    # os.path.exists returns False for any string that is not a valid path.
    is_path_key = key in _PATH_KEYS or _is_custom_path_key(key)
    if is_path_key and value not in reserved_names and os.path.exists(config_directory / value):  # noqa: PTH110
        return str((config_directory / value).resolve())
    return value


def _is_custom_path_key(key: str) -> bool:
    """Whether a custom stage has a field named `key` whose type contains Path."""
    fields = [stage.settings_class.model_fields.get(key) for stage in STAGES if not stage.is_built_in()]
    return any(_contains_path_type(field.annotation) for field in fields if field)


def _contains_path_type(annotation: Any) -> bool:
    return annotation is Path or any(map(_contains_path_type, get_args(annotation)))
