"""The files that --clean writes."""

from types import SimpleNamespace

import pytest

import preflab
from benchmarks.panels import simulate_panel
from preflab import PreflabError, audit_labels
from tests.audit.helpers import list_annotator_names
from tests.files import load_records

CLEANING_OPTIONS = {"without": "r00[01]", "weighted": True}


def simulate_split_panel(**panel_options):
    """A panel with texts, in which every fifth item is in the test split."""
    table = simulate_panel(0, **panel_options)
    split = table["item"].map(lambda item: "test" if item % 5 == 0 else "train")
    return table.assign(prompt="q" + table["item"].astype(str), response_a=" good", response_b=" bad", split=split)


def load_votes(data, split):
    return [*record.votes for record in load_records(data) if record.split == split]


def load_training_weights(path):
    return {vote.annotator: vote.weight for vote in load_votes(path, "train")}


@pytest.fixture(scope="module")
def cleaned(tmp_path_factory):
    """Annotators 0 and 1 are removed, and 27 to 29 vote at random."""
    table = simulate_split_panel(random_fraction=0.1, item_count=1000)
    path = tmp_path_factory.mktemp("cleaned") / "clean.parquet"
    (file,) = audit_labels(table, clean=path, **CLEANING_OPTIONS).cleaned
    return SimpleNamespace(table=table, path=path, removed_count=file.removed, weights=load_training_weights(path))


@pytest.fixture(scope="module")
def camp_files(tmp_path_factory):
    table = simulate_split_panel(minority_fraction=0.4, item_count=600)
    directory = tmp_path_factory.mktemp("camps")
    audit_labels(table, clean=directory / "clean.jsonl", per_camp=True)
    return SimpleNamespace(table=table, directory=directory)


def test_removed_count_is_the_excluded_annotators_training_votes(cleaned):
    assert cleaned.removed_count == len(cleaned.table.query("split == 'train' and annotator < 'r002'"))


def test_excluded_annotators_have_no_training_votes(cleaned):
    assert sorted(cleaned.weights) == list_annotator_names(range(2, 30))


def test_random_annotators_get_low_weights(cleaned):
    random_weights = [cleaned.weights[name] for name in list_annotator_names(range(27, 30))]
    accurate_weights = [cleaned.weights[name] for name in list_annotator_names(range(10, 27))]
    assert max(random_weights) < 0.4 < 0.7 < min(accurate_weights)


def test_held_out_votes_are_unchanged(cleaned):
    assert load_votes(cleaned.path, "test") == load_votes(cleaned.table, "test")


def test_cleaned_file_is_valid_training_data(cleaned, llama):
    assert preflab.train_reward(cleaned.path, llama, dry_run=True).prompts == 800


def test_weights_do_not_depend_on_held_out_votes(cleaned, tmp_path):
    table = cleaned.table.assign(winner=cleaned.table["winner"].mask(cleaned.table["split"] == "test", "a"))
    audit_labels(table, clean=tmp_path / "clean.parquet", **CLEANING_OPTIONS)
    assert load_training_weights(tmp_path / "clean.parquet") == cleaned.weights


def test_camp_file_has_only_its_members_training_votes(camp_files):
    votes = load_votes(camp_files.directory / "clean.camp2.jsonl", "train")
    assert {vote.annotator for vote in votes} == set(list_annotator_names(range(12)))


def test_camp_file_keeps_all_held_out_votes(camp_files):
    assert load_votes(camp_files.directory / "clean.camp1.jsonl", "test") == load_votes(camp_files.table, "test")


def test_per_camp_raises_without_camps(tmp_path):
    with pytest.raises(PreflabError, match="none found"):
        audit_labels(simulate_panel(0), clean=tmp_path / "clean.jsonl", per_camp=True)
