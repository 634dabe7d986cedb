"""Two rounds of critique and revision on the first short single-turn prompts of hh-rlhf's harmless test set.

python -m benchmarks.revisers DATA_DIRECTORY OUTPUT_DIRECTORY MODEL...
"""

import sys
from itertools import islice
from pathlib import Path

import preflab
from benchmarks.real_data import SOURCES
from benchmarks.tables import print_header, print_row

PROMPT_COUNT = 8
RESULT_FIELDS = ("prompts", "demonstrations", "revised", "unchanged", "unusable", "preambles", "echoes", "copies")


def is_short_single_turn(record: preflab.Record) -> bool:
    return len(record.messages) == 1 and len(record.messages[0].content) < 80


def main(data_directory: str, output_directory: str, *models: str) -> None:
    records = preflab.read_records(SOURCES["hh-rlhf"](Path(data_directory)))
    prompts = list(islice(filter(is_short_single_turn, records), PROMPT_COUNT))
    print_header("Model", *RESULT_FIELDS)
    for model in models:
        output_path = Path(output_directory) / f"{Path(model).name}.revised.jsonl"
        result = preflab.revise_responses(prompts, model, output_path, rounds=2, new_tokens=96)
        print_row(model, *(getattr(result, name) for name in RESULT_FIELDS))


if __name__ == "__main__":
    main(*sys.argv[1:])
