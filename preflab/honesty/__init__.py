"""Calibration, abstention and hallucination detection. torch is imported only to run a local model."""
