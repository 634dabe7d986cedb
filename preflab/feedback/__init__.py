"""Responses, labels and prompts from models, as the same records that people's labels make."""
