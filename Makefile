PYTHON ?= python3
BIN := .venv/bin
LOWEST := .venv-lowest

.PHONY: demo test test-lowest lint docs bench builtin gpu-check gpu-packages

demo: .venv/.pointel
	$(BIN)/pointel demo

test: .venv/.dev
	$(BIN)/pytest --numprocesses 2 --dist loadfile

# The lowest declared version of every direct dependency. Use the oldest supported Python.
TESTS ?= --numprocesses 2 --dist loadfile
test-lowest: $(LOWEST)/.installed
	$(LOWEST)/bin/pytest $(TESTS)

lint: .venv/.dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy

# Writes the typed keywords and the two reference pages again, from the settings and docstrings.
docs: .venv/.dev
	$(BIN)/python scripts/write_keywords.py
	$(BIN)/python scripts/write_reference.py

bench: .venv/.bench
	MALLOC_MMAP_THRESHOLD_=4000000000 MALLOC_TRIM_THRESHOLD_=8000000000 $(BIN)/python -m benchmarks

# Rebuilds the packaged encoder; see docs/builtin.md. Run it again to resume.
builtin: .venv/.pointel
	$(BIN)/python -m pointel.training.builtin

# These two use $(PYTHON) as it is. The check installs nothing, and works offline.
gpu-check: export PYTHONPATH := $(CURDIR)/src:$(CURDIR)/build/gpu-packages
gpu-check:
	$(PYTHON) -m benchmarks.gpu_ready
	$(PYTHON) -m pytest --confcutdir tests/gpu tests/gpu -k cuda; \
	  tested=$$?; $(PYTHON) -m benchmarks gpu && exit $$tested

# What GPU images tend to lack. Fetch it with an internet connection, and carry build/ along.
GPU_PYTHON ?= 3.12
gpu-packages:
	$(PYTHON) -m pip install --quiet --upgrade --target build/gpu-packages --only-binary :all: \
	  --python-version $(GPU_PYTHON) --platform manylinux2014_x86_64 pydantic platformdirs

.venv/.pointel: pyproject.toml
	$(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet --editable .
	touch $@

.venv/.dev .venv/.bench: .venv/.%: .venv/.pointel
	$(BIN)/pip install --quiet --editable '.[$*]'
	touch $@

# Each >= becomes ==. A resolver's "lowest" would lift torch to fit the newest torchvision.
$(LOWEST)/.installed: pyproject.toml
	$(PYTHON) -m venv --clear $(LOWEST)
	sed -n 's/>=/==/gp' pyproject.toml | grep -oE '"[A-Za-z][^"]*==[^"]*"' | tr -d '"' > $(LOWEST)/pins.txt
	$(LOWEST)/bin/pip install --quiet uv
	$(LOWEST)/bin/uv pip install --quiet --python $(LOWEST) --only-binary :all: \
	  --constraints $(LOWEST)/pins.txt --editable '.[dev,e57]'
	touch $@
