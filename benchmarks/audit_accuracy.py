"""The power and false-positive rate of the camps test, and the coverage of agreement intervals, on simulated panels.

python -m benchmarks.audit_accuracy [--runs 1000]
"""

import argparse
from collections import Counter
from concurrent.futures import Executor, ProcessPoolExecutor
from functools import partial
from typing import Any

import pandas as pd

from benchmarks.panels import PANEL_CASES, simulate_panel
from benchmarks.tables import print_header, print_row
from preflab.audit.agreement import compute_agreement
from preflab.audit.camps import find_camps
from preflab.audit.loading import load_labels
from preflab.audit.votes import Votes
from preflab.formats.reading import read_unmerged_batches
from preflab.formats.source import ReadReport

# Two votes agree with probability p^2 + (1 - p)^2, where p is 0.9 on half the prompts and 0.6 on the others.
_POOLED_AGREEMENT = (0.9**2 + 0.1**2 + 0.6**2 + 0.4**2) / 2
_CHANCE_CORRECTED_AGREEMENT = (_POOLED_AGREEMENT - 0.5) / (1 - 0.5)
TRUE_AGREEMENT = {
    "pooled": _POOLED_AGREEMENT,
    "alpha": _CHANCE_CORRECTED_AGREEMENT,
    "fleiss_kappa": _CHANCE_CORRECTED_AGREEMENT,
    "ac1": _CHANCE_CORRECTED_AGREEMENT,
}


def load_votes(panel: pd.DataFrame) -> Votes:
    return load_labels(read_unmerged_batches(panel, ReadReport())).answers


def simulate_camps_verdict(seed: int, **panel_options: Any) -> str:
    return find_camps(load_votes(simulate_panel(seed, **panel_options))).verdict


def list_covering_statistics(seed: int, prompt_count: int) -> list[str]:
    """Return the names of the statistics whose 95% interval contains the true value, in one simulated panel."""
    panel = simulate_panel(
        seed, item_count=3 * prompt_count, items_per_prompt=3, votes_per_item=3, has_ambiguous_items=True
    )
    agreement = compute_agreement(load_votes(panel))
    estimates = {name: getattr(agreement, name) for name in TRUE_AGREEMENT}
    return [name for name, estimate in estimates.items() if estimate.low <= TRUE_AGREEMENT[name] <= estimate.high]


def print_verdict_rates(executor: Executor, seeds: range) -> None:
    print_header("Panel", "Camps found", "None found", "Cannot tell")
    for name, panel_options in PANEL_CASES.items():
        counts = Counter(executor.map(partial(simulate_camps_verdict, **panel_options), seeds, chunksize=20))
        print_row(name, *(f"{counts[verdict] / len(seeds):.1%}" for verdict in ("camps", "none found", "cannot tell")))


def print_coverage_rates(executor: Executor, seeds: range) -> None:
    print_header("Prompts", *TRUE_AGREEMENT)
    for prompt_count in (13, 100, 300):
        name_lists = executor.map(partial(list_covering_statistics, prompt_count=prompt_count), seeds, chunksize=20)
        counts = Counter(*names for names in name_lists)
        print_row(prompt_count, *(f"{counts[name] / len(seeds):.1%}" for name in TRUE_AGREEMENT))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--runs", type=int, default=1000)
    parser.add_argument("--first-seed", type=int, default=0)
    options = parser.parse_args()
    seeds = range(options.first_seed, options.first_seed + options.runs)
    with ProcessPoolExecutor() as executor:
        print_verdict_rates(executor, seeds)
        print()
        print_coverage_rates(executor, seeds)


if __name__ == "__main__":
    main()
