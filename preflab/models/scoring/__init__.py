"""The scoring pass: log-probabilities, rewards and values over a prefix tree."""
