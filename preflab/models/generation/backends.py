"""Choosing between a local and a served backend."""

from preflab.errors import PreflabError
from preflab.models.generation.calls import Backend
from preflab.models.generation.settings import ModelSettings
from preflab.models.loading.references import ModelReference
lazy from preflab.models.generation.local import LocalModel
lazy from preflab.models.generation.served import ServedModel
lazy from preflab.models.loading.source import ModelSource


def open_backend(model: ModelReference | ModelSource, settings: ModelSettings) -> Backend:
    """A served backend if `settings.base_url` is set, and otherwise a local one. Only a local one imports torch."""
    if not settings.base_url:
        template = getattr(settings, "template", "auto")  # not every command has this option
        return LocalModel(model, settings.precision, template, settings.batch_size)
    if not isinstance(model, str):
        raise PreflabError(
            "base_url cannot be combined with a loaded model. Remove it, or pass the model's name on the server."
        )
    return ServedModel(model, settings)
