"""Judge models against the gold labels that LLMBar's authors gave its 100 natural pairs.

python -m benchmarks.judges DATA_DIRECTORY OUTPUT_DIRECTORY MODEL...
"""

import sys
from pathlib import Path

import preflab
from benchmarks.real_data import read_llmbar
from benchmarks.tables import print_header, print_row
from preflab.report.formatting import format_percent

PRINCIPLE = "Which response follows the instruction more faithfully and correctly?"


def main(data_directory: str, output_directory: str, *models: str) -> None:
    records = read_llmbar(Path(data_directory), "GPT-4")
    print_header("Judge", "Agrees with gold", "Order consistency", "Probability of the options", "Invalid")
    for model in models:
        output_path = Path(output_directory) / f"{Path(model).name}.parquet"
        result = preflab.judge_pairs(records, model, output_path, principle=PRINCIPLE)
        estimates = (result.trust[0].agreement, result.order_consistency, result.option_mass)
        print_row(model, *(format_percent(estimate, 0) for estimate in estimates), result.invalid)


if __name__ == "__main__":
    main(*sys.argv[1:])
