"""Helpers that the audit's tests share."""

from preflab import audit_labels


def list_annotator_names(indices):
    """The names that `simulate_panel` gives these annotators."""
    return [f"r{index:03}" for index in indices]


def list_flagged_names(result, flag):
    return sorted(profile.name for profile in result.raters if flag in profile.flags)


def audit_annotator(table, name):
    return next(profile for profile in audit_labels(table).raters if profile.name == name)


def flip_winners(table, mask):
    """Reverse the votes in the rows that `mask` selects."""
    return table.assign(winner=table["winner"].mask(mask, table["winner"].replace({"a": "b", "b": "a"})))


def get_annotator_indices(table):
    return table["annotator"].str[1:].astype(int)
