BIN := .venv/bin
# uv finds or downloads the interpreter named in .python-version. If uv is not installed, it is bootstrapped into .uv.
UV := $(or $(shell command -v uv),.uv/bin/uv)
UV_INSTALL := $(UV) pip install --python .venv --constraint constraints.txt --compile-bytecode
export PATH := $(PATH):$(CURDIR)/$(BIN):$(CURDIR)/.tools/bin:/usr/sbin
# Tests often wait for a service, so there is one worker more than the two cores of CI.
# tests/conftest.py groups the tests that share a setup, and orders the slowest first. xdist must keep both.
PYTEST := OMP_NUM_THREADS=1 $(BIN)/python -m pytest --numprocesses 3 --dist loadgroup --no-loadscope-reorder --durations 10

.PHONY: install demo test pytest lint quick drills figures constraints

install: .venv/.installed

.uv/bin/uv:
	python3 -m venv .uv
	.uv/bin/python -m pip install --quiet --constraint constraints.txt uv

# Recreates the environment, so that it has the current interpreter and no package that was removed.
.venv/.installed: .python-version pyproject.toml constraints.txt | $(UV)
	$(UV) venv --quiet --clear .venv
	@echo "Installing the dependencies into .venv. The first installation downloads several gigabytes."
	$(UV_INSTALL) --quiet --editable '.[dev]'
	$(BIN)/python -m compileall -q mfg_ops
	touch $@

demo: install
	$(BIN)/mfg-ops demo

test: install
	$(MAKE) --jobs 2 lint pytest

pytest: install
	$(PYTEST)

lint: install
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

# Runs the tests that do not start the Airflow scheduler.
quick: install
	$(PYTEST) -m 'not airflow and not slow'

# Runs the long forms of the fault-injection and replay tests.
drills: install
	$(PYTEST) -m slow -raP --show-capture stdout

# Runs the benchmarks of docs/benchmarks.md. FIGURES="night pulls" selects some. The timings need an idle machine.
FIGURES = drills night interfaces classifier_peers contest validation regression anomaly anomaly_records filters \
	censored_lives filter_events hourly_forecast planning review scoring reasons defect_rate pages prediction_pages api \
	smts pulls load window_features gaps
figures: install
	$(UV_INSTALL) --quiet --editable '.[bench]'
	$(if $(filter drills,$(FIGURES)),$(MAKE) drills)
	for name in $(filter-out drills,$(FIGURES)); do $(BIN)/python benchmarks/$$name.py || exit; done

# Pins every dependency to its latest compatible release.
constraints: | $(UV)
	$(UV) pip compile --quiet --upgrade --all-extras --no-header --no-annotate --output-file constraints.txt pyproject.toml
