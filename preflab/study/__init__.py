"""Studies: YAML files of stages and arms, which are validated, run and resumed as a whole."""
