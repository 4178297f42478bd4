PYTHON ?= python3
BIN := .venv/bin

.PHONY: demo test pytest lint package bench paper postgres chromium

demo: .venv/installed
	@$(BIN)/reticent demo

test: lint pytest

# Tests start many processes: each must keep its compiled imports, and leave the other cores alone.
pytest: .venv/installed-dev postgres chromium
	PYTHONDONTWRITEBYTECODE= OMP_NUM_THREADS=1 $(BIN)/pytest -q -n auto --maxprocesses 4 --dist loadgroup

lint: .venv/installed-dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

postgres:
	@scripts/need_postgres.sh

# After postgres, as two runs of apt-get cannot overlap.
chromium: postgres
	@scripts/need_chromium.sh

package:
	scripts/check_package.sh wheel

bench: export PYTHONDONTWRITEBYTECODE=
bench: .venv/installed-dev postgres
	$(BIN)/python benchmarks/accuracy.py
	$(BIN)/python benchmarks/intervals.py
	$(BIN)/python benchmarks/quantiles.py
	$(BIN)/python benchmarks/dashboard.py
	$(BIN)/python benchmarks/weights.py
	$(BIN)/python benchmarks/query.py
	$(BIN)/python benchmarks/spark.py
	$(BIN)/python benchmarks/synth.py scale
	$(BIN)/python benchmarks/synth_amounts.py held-out
	$(BIN)/python benchmarks/samplers.py
	$(BIN)/python benchmarks/personal.py
	$(BIN)/python benchmarks/files.py
	$(BIN)/python benchmarks/postgres.py
	$(BIN)/python benchmarks/service.py
	$(BIN)/python benchmarks/local.py
	$(BIN)/python benchmarks/peers.py
	$(BIN)/python benchmarks/peers_fit.py
	$(BIN)/python benchmarks/learn.py speed
	$(BIN)/python benchmarks/learn_text.py speed

paper: .venv/installed-dev
	$(BIN)/python scripts/draw_paper.py

$(BIN)/python:
	$(PYTHON) -m venv .venv

.venv/installed: pyproject.toml | $(BIN)/python
	$(BIN)/pip install --quiet -e .
	@touch $@

.venv/installed-dev: pyproject.toml | $(BIN)/python
	$(BIN)/pip install --quiet --no-compile -e ".[dev]"
	@touch $@ .venv/installed
