"""Loading models, rendering records as tokens, scoring sequences and generating text."""
