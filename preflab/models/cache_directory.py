"""The per-user directory for cached reference log-probabilities and completions."""

import os
from pathlib import Path


def get_cache_directory() -> Path:
    """$PREFLAB_CACHE, or else $XDG_CACHE_HOME/preflab, or else ~/.cache/preflab."""
    default = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "preflab"
    return Path(os.environ.get("PREFLAB_CACHE") or default)
