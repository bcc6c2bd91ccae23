# Every target builds the environment in .venv/ first if it is missing or out of date:
# with micromamba, mamba or conda where one is on the path, else with venv and pip.
ENV := $(CURDIR)/.venv
CONDA ?= $(shell command -v micromamba || command -v mamba || command -v conda)
PYTHON ?= python3
READY := .venv/.ready
RUN := PATH="$(ENV)/bin:$$PATH"

.PHONY: demo test lab bench env

demo: $(READY)  ## run the notebooks headless; figures and executed copies land in figures/
	$(RUN) jupyter nbconvert --to notebook --execute --output-dir figures notebooks/*.ipynb

test: $(READY)
	$(RUN) ruff check .
	$(RUN) ruff format --check .
	$(RUN) lint-imports
	$(RUN) mypy & \
	$(RUN) OMP_NUM_THREADS=1 LLAMA_ARG_THREADS=1 pytest -n 2 --dist loadfile --no-loadscope-reorder; \
	tests=$$?; wait $$! && exit $$tests

lab: $(READY)
	$(RUN) jupyter lab

bench: $(READY)
	$(RUN) python -m tests.benchmarks

env: $(READY)

$(READY): environment.yml pyproject.toml
	rm -rf .venv
ifneq ($(CONDA),)
	"$(CONDA)" env create --yes --quiet --prefix "$(ENV)" --file environment.yml
else
	$(PYTHON) -m venv .venv
	.venv/bin/python -m pip install --quiet $(TORCH) --editable ".[dev]"
endif
	touch $@
