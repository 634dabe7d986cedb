"""Labelling jobs for human annotators: which pairs each one sees, and the files that they fill in."""
