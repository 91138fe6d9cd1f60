PYTHON ?= python3
BIN := .venv/bin
COLAB := build/colab
INSTALLED := .venv/installed
SITE_BIN := $(if $(wildcard $(BIN)/sphinx-build),$(BIN),build/site-tools/bin)
PYTEST := OMP_NUM_THREADS=1 $(BIN)/pytest -q -n 2 --dist worksteal

.PHONY: run lab site test check lint colab link bench memory precision figures describe wheel constraints

# Run every notebook, from the stored measurements unless SIZE is given.
# Example: make run SIZE=cpu ARGS="01 -p seed 1"
run: $(INSTALLED)
	$(BIN)/tomutils run $(if $(SIZE),--size $(SIZE)) $(ARGS)

# The server's root is the checkout, so that the notebooks' links to docs/ open.
lab: $(INSTALLED)
	$(BIN)/jupyter lab --LabApp.default_url=/lab/tree/notebooks

# The committed notebooks and docs as a site, in build/site. It needs only the extra `site`.
site: $(SITE_BIN)/sphinx-build
	$(SITE_BIN)/sphinx-build -q -W -j 2 -c website -d build/doctrees . build/site

build/site-tools/bin/sphinx-build:
	$(PYTHON) -m venv build/site-tools
	build/site-tools/bin/pip install --quiet furo myst-nb vl-convert-python $(PIP_ARGS)

# Everything. NOTEBOOKS="01 06" limits the second step to those.
test: lint
	$(PYTEST)
	$(BIN)/python -m scripts.notebooks $(NOTEBOOKS)

# For daily work: no downloads and no notebook kernels.
check: lint
	$(PYTEST) -m "not slow"

lint: $(INSTALLED)
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy

# Imitate Colab's packages in $(COLAB), which takes 7 GB, and try the notebooks and tests there.
# It installs the last commit, from this clone's git URL. Example: make colab PYTHON=python3.13
colab: $(INSTALLED)
	$(PYTHON) -m venv --clear $(COLAB)
	$(COLAB)/bin/pip install --quiet -r scripts/colab.txt
	PYTHONPATH=tests $(BIN)/python -m scripts.colab $(COLAB) $(NOTEBOOKS)
	$(COLAB)/bin/pip install --quiet axelrod gguf nnsight
	$(COLAB)/bin/python -m pytest -q -m "not slow"

# Write the repository's address into the Colab badges, the notebooks and CITATION.cff.
# Example: make link URL=https://github.com/OWNER/REPOSITORY
link:
	@$(PYTHON) scripts/link.py "$$URL"

# Every feature, then the engine beside its peers. Each module can also time a part: see its --help.
bench: $(INSTALLED)
	$(BIN)/python -m benchmarks.features
	$(BIN)/python -m benchmarks.run

memory: $(INSTALLED)
	$(BIN)/python -m benchmarks.memory $(ARGS)

precision: $(INSTALLED)
	$(BIN)/python -m benchmarks.precision $(ARGS)

# Measure what data/reference lacks at size cpu, then refresh figures/ and the notebooks' outputs.
# ARGS="02 02a" does only those notebooks.
figures: $(INSTALLED)
	$(BIN)/python -m scripts.figures $(ARGS)

# Copy the method's cells into each lesson.py, and the settings' meanings and values into
# docs/parameters.md and the parameters cells.
describe: $(INSTALLED)
	$(BIN)/python -m scripts.lessons
	$(BIN)/python -m scripts.describe

wheel: $(INSTALLED)
	$(BIN)/pip wheel --quiet --no-deps --wheel-dir dist .

constraints: $(INSTALLED)
	{ echo "# The exact versions tested, on Linux x86-64 with Python 3.11. Made by: make constraints"; \
	  $(BIN)/pip freeze --exclude-editable | sed 's/+cpu$$//'; } > constraints.txt

$(INSTALLED): requirements.txt pyproject.toml
	@$(PYTHON) -c 'import sys; sys.exit(sys.version_info < (3, 11) and \
		"tomutils needs Python 3.11 or later. Try: make $(MAKECMDGOALS) PYTHON=python3.11")'
	test -x $(BIN)/pip || $(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet -r requirements.txt $(PIP_ARGS)
	touch $@
