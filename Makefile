PYTHON ?= python3
BIN := .venv/bin
PIP := $(BIN)/uv pip install --python $(BIN)/python --compile-bytecode --constraint constraints.txt
INSTALLED := .venv/installed

# Imports take twice as long without bytecode.
unexport PYTHONDONTWRITEBYTECODE

.PHONY: install demo test test-integration test-slow lint docs reference bench constraints

# Editors and static checks find `clickgate.serving` and its like by these links. Running needs none.
LINKS := $(addprefix clickgate/,components dags feature_repo monitoring serving)

install: $(INSTALLED) | $(LINKS)

$(LINKS):
	ln -s ../$(@F) $@

# torch comes first and from a CPU source; otherwise it arrives as a CUDA build of several gigabytes.
TORCH_SOURCE ?= $(if $(PIP_FIND_LINKS),$(addprefix --find-links ,$(PIP_FIND_LINKS)),--torch-backend cpu)

$(INSTALLED): pyproject.toml constraints.txt
	test -x $(BIN)/python || $(PYTHON) -m venv .venv
	$(BIN)/python -m pip install --quiet --constraint constraints.txt uv
	$(PIP) $(TORCH_SOURCE) torch || $(PIP) torch
	$(PIP) --editable '.[all]' --group dev
	touch $@

demo: install
	$(BIN)/clickgate demo $(ARGS)

# Two workers, so one torch thread each.
PYTEST := OMP_NUM_THREADS=1 $(BIN)/pytest --numprocesses 2 --dist loadfile --no-loadscope-reorder --max-worker-restart 0

test: install
	$(PYTEST) $(ARGS)

test-integration: install
	$(PYTEST) -m 'integration and not slow' $(ARGS)

test-slow: install
	$(PYTEST) -m slow -o faulthandler_timeout=3600 $(ARGS)

lint: install
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

docs: install
	$(BIN)/zensical build --strict --clean

reference: install
	$(BIN)/python docs/reference/generate.py

# The peers are never dependencies of the product. xLearn builds from source, with cmake and g++.
BENCHMARKS ?= scoring library serving features training ftrl ingest monitoring age scale cluster quality shipping objectives conversions freshness following history exploration

bench: install
	USER=$$(id -un) $(PIP) --no-deps --requirements benchmarks/peers/requirements.txt
	status=0; for name in $(BENCHMARKS); do \
		echo "== $$name"; $(BIN)/python -m benchmarks.$$name $(ARGS) || status=1; \
	done; exit $$status

# Names and versions only. Versions that are pinned already stay if they still fit. CUDA's follow torch's build.
constraints:
	$(BIN)/uv pip compile --quiet --python $(BIN)/python $(TORCH_SOURCE) pyproject.toml \
		--all-extras --group dev --no-header --no-annotate --no-emit-package clickgate --output-file constraints.txt
	sed -E -i.old 's/\+cpu$$//; /^nvidia-ml-py/!{/^(cuda-|nvidia-|triton==)/d;}' constraints.txt && rm constraints.txt.old
