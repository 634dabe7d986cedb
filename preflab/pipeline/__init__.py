"""Prompt curation, personal information detection, and export to other trainers' formats."""
