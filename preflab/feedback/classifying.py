"""Labelling prompts with InstructGPT's ten task types."""

from collections import Counter
from dataclasses import dataclass

from preflab.feedback.job import GenerationJob, JobResult, update_metadata
from preflab.models.generation.option_probabilities import create_option_sampling_params, parse_option_distribution
from preflab.records.columns import normalize_field_name
from preflab.records.record import Record, create_chat_record, format_transcript, from_json

_TASK_DESCRIPTIONS = {
    "generation": "Generation: writing a new text, such as a story, a letter or code",
    "open_qa": "Open question: answering from general knowledge",
    "brainstorming": "Brainstorming: listing ideas",
    "chat": "Chat: keeping up a conversation or a role",
    "rewrite": "Rewriting: rephrasing, correcting or translating a given text",
    "summarisation": "Summarising a given text",
    "classification": "Classifying or rating given things",
    "closed_qa": "Closed question: answering from a given text or given options",
    "extraction": "Extracting particular items from a given text",
    "other": "Something else",
}
_LETTERS = "ABCDEFGHJK"  # "I" is omitted because it is also a word
_TASKS_BY_LETTER = dict(zip(_LETTERS, _TASK_DESCRIPTIONS, strict=True))
_OPTIONS = "\n".join(f"({letter}) {_TASK_DESCRIPTIONS[task]}" for letter, task in _TASKS_BY_LETTER.items())
_MAX_TRANSCRIPT_CHARS = 4000


@dataclass(frozen=True)
class ClassifyResult(JobResult):
    main_table = "tasks"

    tasks: dict[str, int]  # the number of newly labelled prompts of each task type
    invalid: int  # completions that name no option


def run_classification(job: GenerationJob) -> ClassifyResult:
    """Add `task` to the metadata of each record that has none."""
    client = job.get_single_client()
    task_counts = Counter[str]()
    invalid_count = 0
    for chunk in job.read_chunks():
        records = [record for record in job.filter_prompts(chunk) if not _has_task_label(record)]
        questions = [_create_question(record) for record in records]
        completions = client.generate_completions(questions, create_option_sampling_params(_LETTERS))
        for record, completion in zip(records, completions, strict=True):
            distribution = parse_option_distribution(completion, _LETTERS)
            if distribution is None:
                invalid_count += 1
                continue
            task = _TASKS_BY_LETTER[max(_LETTERS, key=distribution.probabilities.__getitem__)]
            record.metadata = update_metadata(record.metadata, task=task, task_labelled_by=client.name)
            task_counts[task] += 1
        job.write_records(chunk)
    return ClassifyResult(**job.get_result_fields(), tasks=dict(task_counts.most_common()), invalid=invalid_count)


def _has_task_label(record: Record) -> bool:
    return "task" in map(normalize_field_name, from_json(record.metadata))


def _create_question(record: Record) -> Record:
    transcript = format_transcript(record.to_messages())[-_MAX_TRANSCRIPT_CHARS:]
    return create_chat_record(
        f"These are the types of task:\n{_OPTIONS}\n\nRequest:\n{transcript}\n\n"
        "Which type is this request? Answer with only its letter."
    )
