"""The command line, which is generated from the commands."""
