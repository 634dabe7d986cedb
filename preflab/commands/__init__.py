"""One declaration for each command, and the runner that does their reading and writing."""
