"""A planned stage, and the fingerprint that decides whether its stored output can be reused."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

lazy from huggingface_hub import dataset_info

from preflab.commands.base import AnyCommand, StageSpec
from preflab.commands.outputs import DirectoryOutput
from preflab.errors import PreflabError
from preflab.files import compute_fingerprint, get_resource_directory, hash_files, list_files
from preflab.formats.base import Format
from preflab.formats.catalog import list_custom_formats
from preflab.formats.source import Source, list_input_paths
from preflab.models.loading.source import ModelSource
from preflab.rewards.parsing import list_rewards

_PACKAGE_DIRECTORY = get_resource_directory("configs").parent


@dataclass(frozen=True)
class Stage:
    name: str
    command: AnyCommand
    spec: StageSpec
    settings: Any  # an instance of command.settings_class
    sources: dict[str, list[Source]]  # by argument name, starting with "data"
    models: dict[str, str]  # the path or Hub name of each model, by the study's name for it
    directory: Path

    @property
    def artifact_path(self) -> Path:
        return self.directory / self.spec.filename

    @property
    def manifest_path(self) -> Path:
        return self.directory.with_name(f"{self.name}.json")

    @property
    def is_reusable(self) -> bool:
        """False if the stage runs user code that has no version."""
        return all(part.is_reusable for part in (self.command, self.settings, *self.list_custom_formats()))

    def create_arguments(self) -> dict[str, Any]:
        """The arguments for `run_command`."""
        is_directory = isinstance(self.command.get_output(), DirectoryOutput)
        arguments = {
            **self.sources,
            "output": self.directory if is_directory else self.artifact_path,
            "overwrite": True,
        }
        if self.models:
            is_mapping = any(argument.name == "model" and argument.is_repeatable for argument in self.command.arguments)
            arguments["model"] = self.models if is_mapping else next(iter(self.models.values()))
        return arguments

    def list_input_paths(self) -> list[Path]:
        """The files and directories that the stage reads, other than models and rewards."""
        return [*list_input_paths(sources) for sources in self.sources.values()] + self.settings.list_input_paths()

    def list_custom_formats(self) -> list[Format]:
        return [*list_custom_formats(source) for sources in self.sources.values() for source in sources]

    def list_model_paths(self) -> list[str]:
        """The stage's models, and the models and files of its rewards."""
        return [*self.models.values(), *filter(None, (reward.get_location() for reward in list_rewards(self.settings)))]

    def matches_fingerprint(self, stored_fingerprint: str) -> bool:
        """Format 1 identified a built-in config by its absolute path, in an installed package or in a checkout."""
        has_built_in_input = any(path.is_relative_to(_PACKAGE_DIRECTORY) for path in self.settings.list_input_paths())
        prefixes = [Path(), _PACKAGE_DIRECTORY, _PACKAGE_DIRECTORY.parent] if has_built_in_input else [Path()]
        return any(self.compute_input_fingerprint(prefix) == stored_fingerprint for prefix in prefixes)

    def compute_input_fingerprint(self, built_in_prefix: Path = Path()) -> str:
        """Changes exactly when the content of an input does, or a setting that affects the result.

        Manifests store it, so its composition is part of the study format.
        """
        # A reward enters by its content, so that moving its file does not invalidate the stage.
        settings: dict[str, Any] = {
            name: bool(value) if name in self.settings.reward_fields else value
            for name, value in self.settings.get_fingerprint_values().items()
        }
        for name, value in settings.items():
            if isinstance(value, Path) and value.is_relative_to(_PACKAGE_DIRECTORY):
                settings[name] = built_in_prefix / value.relative_to(_PACKAGE_DIRECTORY)
        rewards = [reward.compute_fingerprint() for reward in list_rewards(self.settings)]
        reading_options = {
            name: [source.settings.get_fingerprint_values() for source in sources]
            for name, sources in self.sources.items()
        }
        contents = [_hash_input(path) for path in self.list_input_paths()]
        contents += [data_format.get_identity() for data_format in self.list_custom_formats()]
        is_served = bool(getattr(self.settings, "base_url", None))
        models = [model if is_served else ModelSource.resolve(model).identity for model in self.models.values()]
        if self.spec.reads_training_history:
            models += [ModelSource.resolve(model).manifest.key or "" for model in self.models.values()]
        model_names = [] if self.spec.is_trainer else list(self.models)  # records and reports show the names
        return compute_fingerprint(
            self.command.get_class_identity(), settings, rewards, reading_options, contents, models, model_names
        )

    def compute_artifact_digest(self) -> str | None:
        """A hash of the artifact as it is now, or None if it is missing. A model's card does not affect it."""
        try:
            if self.spec.filename:
                return hash_files(list_files(self.artifact_path))
            return ModelSource.resolve(self.directory.resolve()).identity
        except FileNotFoundError, PreflabError:
            return None


def _hash_input(path: Path) -> str | None:
    """The hash of a file or directory, or the commit of a data set on the Hub."""
    if path.exists():
        return hash_files(list_files(path))
    try:
        return dataset_info(path.as_posix()).sha
    except (OSError, ValueError) as error:
        raise PreflabError(
            f"{path} is neither a file here nor a data set on the Hub ({type(error).__name__})."
        ) from None
