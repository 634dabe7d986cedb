"""The audit's time on simulated votes: from a CSV file to the report, and Krippendorff's alpha against other packages.

python -m benchmarks.audit_speed [--votes 1500 1000000]
"""

import argparse
import sys
import tempfile
import timeit

import pandas as pd
lazy import evalica
lazy import krippendorff

import preflab
from benchmarks.panels import simulate_panel
from benchmarks.processes import build_call_command, measure_process
from benchmarks.tables import print_header, print_row

VOTES_PER_ITEM = 5


def write_votes(path: str, vote_count: int) -> None:
    panel = simulate_panel(
        0,
        annotator_count=200 if vote_count > 10**4 else 30,
        item_count=vote_count // VOTES_PER_ITEM,
        minority_fraction=0.2,
        random_fraction=0.05,
        shuffle_order=True,
    )
    panel.to_csv(path, index=False)


def measure_audit(vote_count: int) -> None:
    with tempfile.TemporaryDirectory() as directory:
        path = f"{directory}/votes.csv"
        measure_process(build_call_command("benchmarks.audit_speed", write_votes, path, vote_count))
        command = [sys.executable, "-m", "preflab", "audit", path, "-o", f"{directory}/report.html"]
        usage = measure_process(command, repeat_count=3 if vote_count <= 10**6 else 1)
    print_row(f"{vote_count:,}", f"{usage.seconds:.1f}", f"{usage.peak_memory_gb:.2f}")


def compare_alpha(vote_count: int) -> None:
    panel = simulate_panel(0, annotator_count=200, item_count=vote_count // VOTES_PER_ITEM, has_ambiguous_items=True)

    def pivot_votes() -> pd.DataFrame:
        """The [annotators, items] matrix that the other packages require. It counts towards their time."""
        votes = panel.assign(vote=(panel["winner"] == "a").astype(float))
        return votes.pivot(index="annotator", columns="item", values="vote")

    implementations = {
        "preflab, with its interval": lambda: (
            preflab.krippendorff_alpha(panel["item"], panel["annotator"], panel["winner"]).value
        ),
        "krippendorff": lambda: krippendorff.alpha(
            pivot_votes().to_numpy(), value_domain=[0, 1], level_of_measurement="nominal"
        ),
        "evalica": lambda: evalica.alpha(pivot_votes(), distance="nominal").alpha,
    }
    seconds = {name: min(timeit.repeat(function, number=1, repeat=3)) for name, function in implementations.items()}
    preflab_seconds = next(iter(seconds.values()))
    print_header("Alpha by", "Value", "Seconds", "Ratio")
    for name, compute_alpha in implementations.items():
        print_row(name, f"{compute_alpha():.4f}", f"{seconds[name]:.3f}", f"{seconds[name] / preflab_seconds:.1f}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--votes", type=int, nargs="+", default=[1500, 10**6])
    options = parser.parse_args()
    print_header("Votes", "Seconds", "Peak GB")
    for vote_count in options.votes:
        measure_audit(vote_count)
    print()
    compare_alpha(10**6)


if __name__ == "__main__":
    main()
