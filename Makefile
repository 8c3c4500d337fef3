PYTHON ?= python3
BIN := .venv/bin

.PHONY: install demo test test-slow lint docs gpu-check

install: .venv/installed

.venv/installed: setup.py pyproject.toml
	$(PYTHON) -m venv --upgrade-deps .venv
	$(BIN)/python -m pip install --quiet --editable '.[dev]'
	$(BIN)/python -m compileall -q towers
	touch $@

demo: install
	$(BIN)/towers train --recipe=demo --train_gpu_list=0,1 --device_type=cpu

test: install
	$(BIN)/pytest --numprocesses=auto --maxprocesses=4 --dist=loadfile

test-slow: install
	$(BIN)/pytest --numprocesses=auto --maxprocesses=4 -m slow

# FLAGS are those of benchmarks/gpu_check.py, such as FLAGS=--device_type=cpu.
gpu-check: install
	$(if $(findstring --device_type=cpu,$(FLAGS)),,$(BIN)/python -m pip install --quiet --editable '.[gpu]')
	$(BIN)/python -m benchmarks.gpu_check $(FLAGS)

lint: install
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

docs: install
	$(BIN)/python docs/make_flags.py > docs/flags.md
