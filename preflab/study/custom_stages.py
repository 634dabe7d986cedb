"""Study stages that users write."""

from abc import abstractmethod
from collections.abc import Iterable
from dataclasses import dataclass
from itertools import batched
from typing import Any

import msgspec

from preflab.commands.arguments import DATA
from preflab.commands.base import RECORDS_STAGE, Command, Invocation
from preflab.commands.outputs import create_records_output
from preflab.errors import PreflabError
from preflab.files import convert_to_json
from preflab.formats.dataset import DatasetResult
from preflab.records.columns import to_batch
from preflab.records.record import Record
from preflab.registry import Extension, convert_dicts_to_pairs
from preflab.settings import Settings
from preflab.study.stages import STAGES
from preflab.text import format_count

_BATCH_SIZE = 1024


class RecordStage(Extension, Settings):
    """A study stage that turns records into records. Its fields are its options in the YAML file."""

    @abstractmethod
    def transform_records(self, records: list[Record]) -> Iterable[Record]:
        """Return or yield the records that later stages read."""

    def get_fingerprint_values(self) -> dict[str, Any]:
        return {name: convert_dicts_to_pairs(value) for name, value in super().get_fingerprint_values().items()}


@dataclass(frozen=True)
class RecordStageResult(DatasetResult):
    output: str
    record_count: int


class RecordStageCommand(Command[RecordStage, RecordStageResult]):
    arguments = (DATA, create_records_output())
    stage = RECORDS_STAGE

    def execute(self, invocation: Invocation[RecordStage]) -> RecordStageResult:
        input_records = list(invocation.data.read_records(invocation.report))
        records = [
            self._validate_record(record) for record in invocation.settings.transform_records(input_records) or []
        ]
        if not records:
            raise PreflabError(f"transform_records of '{self.name}' gave no records. It must return or yield them.")
        with invocation.outputs.open_main_records() as write_batch:
            for batch in batched(records, _BATCH_SIZE, strict=False):
                write_batch(to_batch(batch))
        return RecordStageResult(output=str(invocation.outputs.path), record_count=len(records))

    @classmethod
    def get_class_identity(cls) -> str:
        assert issubclass(cls.settings_class, RecordStage)
        return cls.settings_class.get_class_identity()

    def format_stage_summary(self, result: RecordStageResult) -> str:
        return f"Wrote {format_count(result.record_count, 'record')}."

    def _validate_record(self, record: object) -> Record:
        """Assigning to a record's fields does not validate them, so decode the record again."""
        if not isinstance(record, Record):
            raise PreflabError(f"transform_records of '{self.name}' gave a {type(record).__name__}, not a Record.")
        try:
            return msgspec.convert(convert_to_json(record), Record)
        except msgspec.ValidationError as error:
            raise PreflabError(f"transform_records of '{self.name}' gave an invalid record: {error}.") from None


def register_stage[T: RecordStage](stage_class: type[T]) -> type[T]:
    """Class decorator that lets a study run `stage_class` with `do: <its name>`."""
    if not (isinstance(stage_class, type) and issubclass(stage_class, RecordStage)):
        raise PreflabError(f"Cannot register {stage_class!r} as a stage: expected a subclass of preflab.RecordStage.")
    if reserved_fields := {"do", "data"} & stage_class.model_fields.keys():
        raise PreflabError(f"The stage '{stage_class.name}' cannot have a field named '{min(reserved_fields)}'.")
    attributes = {
        "__module__": stage_class.__module__,
        "name": stage_class.name,
        "version": stage_class.version,
        "settings_class": stage_class,
    }
    STAGES.register(type(stage_class.__name__, (RecordStageCommand,), attributes))
    return stage_class
