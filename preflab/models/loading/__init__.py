"""Loading and saving models, with the manifest that records how each was trained."""
