"""Pairwise comparison of policies on held-out prompts."""
