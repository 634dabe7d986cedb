"""Rewards: verifiers, reward models, judges, classifiers and Python functions."""
