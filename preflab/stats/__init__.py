"""Estimators and confidence intervals on plain arrays."""
