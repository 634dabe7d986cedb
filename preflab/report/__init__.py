"""HTML pages and terminal summaries."""
