PYTHON ?= python3
BIN := .venv/bin
# `make install CONSTRAINTS=` takes the newest versions that setup.py allows.
CONSTRAINTS ?= constraints.txt
PIP_INSTALL := $(BIN)/python -m pip install --quiet $(CONSTRAINTS:%=--constraint=%)

.PHONY: install lock demo test test-slow lint docs gpu-check

install: .venv/installed

.venv/installed: setup.py pyproject.toml constraints.txt
	$(PYTHON) -m venv .venv
	$(PIP_INSTALL) --upgrade pip setuptools
	$(PIP_INSTALL) --no-build-isolation --editable '.[dev]'
	$(BIN)/python -m compileall -q towers
	touch $@

# FLAGS=--upgrade moves the pins forward.
lock:
	docker/lock.sh $(FLAGS)

demo: install
	$(BIN)/towers train --recipe=demo --device_type=cpu

test: install
	$(BIN)/pytest --numprocesses=auto --maxprocesses=4 --dist=worksteal

test-slow: install
	$(BIN)/pytest --numprocesses=auto --maxprocesses=4 --dist=worksteal -m slow

# FLAGS are those of benchmarks/gpu_check.py, such as FLAGS=--device_type=cpu.
gpu-check: install
	$(if $(findstring --device_type=cpu,$(FLAGS)),,$(PIP_INSTALL) --no-build-isolation --editable '.[gpu]')
	$(BIN)/python -m benchmarks.gpu_check $(FLAGS)

lint: install
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

docs: install
	$(BIN)/python docs/make_flags.py > docs/flags.md
