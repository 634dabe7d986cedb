PYTHON ?= $(firstword $(shell command -v python3.15) python3)
BIN := .venv/bin
INSTALL_OPTIONS := --quiet --only-binary :all: --constraint constraints.txt
PACKAGES := --editable ".[dev]" --group oracles

# The stamp's name changes with the interpreter, the checkout's path and the pins, and then .venv is rebuilt.
CHECKSUM := $(firstword $(shell (pwd; $(PYTHON) -VV; cat pyproject.toml constraints.txt) 2>&1 | cksum))
STAMP := .venv/installed-$(CHECKSUM)

define CHECK_PYTHON
import sys
if sys.version_info < (3, 15):
    sys.exit(
        "preflab needs Python 3.15 or later, but $(PYTHON) is Python %d.%d. " % sys.version_info[:2]
        + "Install Python 3.15, or add PYTHON=/path/to/python3.15 to the make command."
    )
endef
export CHECK_PYTHON

.PHONY: install demo test lint generate

install: $(STAMP)

# uv is faster than pip, but does not read pip's configuration, so pip takes over behind a private index.
$(STAMP):
	@$(PYTHON) -c "$$CHECK_PYTHON"
	$(PYTHON) -m venv --clear .venv
	$(BIN)/python -m pip install $(INSTALL_OPTIONS) uv
	$(BIN)/uv pip install --python $(BIN)/python --compile-bytecode $(INSTALL_OPTIONS) $(PACKAGES) \
		|| $(BIN)/python -m pip install --ignore-requires-python $(INSTALL_OPTIONS) $(PACKAGES)
	touch $@

demo: $(STAMP)
	$(BIN)/preflab demo

test: $(STAMP)
	$(BIN)/pytest

lint: $(STAMP)
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

generate: $(STAMP)
	$(BIN)/python -m scripts.generate_api_stub
	$(BIN)/python -m scripts.generate_reference
