# Each target sets up what it needs in .venv.
PYTHON ?= python3
VENV_PYTHON = .venv/bin/python
# The extra for this machine's GPU, if it has one. cuda12 serves old cards and new drivers alike.
GPU_EXTRA = $(shell nvidia-smi >/dev/null 2>&1 && echo cuda12)

.PHONY: demo test

demo: .venv/has-package $(addprefix .venv/has-,$(GPU_EXTRA))
	$(VENV_PYTHON) examples/demo.py

test: .venv/has-test
	$(VENV_PYTHON) -m pytest -q -n auto --dist worksteal -m "not (toolchain or slow or gpu)"

.venv/has-package: pyproject.toml
	test -x $(VENV_PYTHON) || $(PYTHON) -m venv .venv
	$(VENV_PYTHON) -m pip install --quiet --editable .
	touch $@

.venv/has-%: .venv/has-package
	$(VENV_PYTHON) -m pip install --quiet --editable '.[$*]'
	touch $@
