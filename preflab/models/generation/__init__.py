"""Text generation and option probabilities, from local models and from servers."""
