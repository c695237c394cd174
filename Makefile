PYTHON ?= python3
BIN := .venv/bin
OLDEST_TRANSFORMERS := 5.17.0

.PHONY: train test test-all lint test-transformers test-lowest test-gpu notebook

# Flags go in ARGS, as in: make train ARGS="--minutes 2"
train: .venv/installed
	@$(BIN)/minitf train $(ARGS)
	@echo "To have the minitf command in this shell, first run: source $(BIN)/activate"

test: lint
	$(BIN)/pytest --numprocesses 2 --dist worksteal

# Also the slow tests. They need llama.cpp and chromium on the PATH, and a C++ compiler for DeepSpeed.
test-all: test test-transformers test-lowest
	$(BIN)/pip install --quiet --constraint constraints.txt --editable ".[deepspeed,post-training]" playwright nbclient ipykernel
	$(BIN)/pytest -m slow

# GPU_TEST_DEVICE=cpu tries these tests themselves on a machine without a GPU, all but fp16.
GPU_TEST_DEVICE ?= cuda
test-gpu: .venv/installed-dev
	@$(BIN)/python -c "import sys, torch; sys.exit(0 if '$(GPU_TEST_DEVICE)' == 'cpu' or torch.cuda.is_available() else \
	  f'Nothing was tested: torch {torch.__version__} finds no NVIDIA GPU here.')"
	GPU_TEST_DEVICE=$(GPU_TEST_DEVICE) $(BIN)/pytest -m gpu tests/gpu
	$(BIN)/python -m benchmarks.one_minute --device $(GPU_TEST_DEVICE)

# The notebook is made from the tour.
notebook: .venv/installed-dev
	$(BIN)/jupytext --to ipynb --update --update-metadata '{"kernelspec": {"name": "python3", "display_name": "Python 3"}}' docs/tour.md

lint: .venv/installed-dev
	$(BIN)/ruff check
	$(BIN)/ruff format --check
	$(BIN)/mypy
	$(BIN)/lint-imports

# A saved model runs on whatever transformers its user has, so its tests also run on the oldest that we support
# and, when that isn't the one in constraints.txt, on the newest. Plugins are off there, since the pinned
# huggingface_hub registers one that other versions lack.
test-transformers: .venv/installed-dev
	set -e; \
	newest=$$($(BIN)/pip index versions transformers | sed -n 's/^transformers (\(.*\))/\1/p'); \
	for version in $(OLDEST_TRANSFORMERS) $${newest:?}; do \
	  if grep -qx "transformers==$$version" constraints.txt; then continue; fi; \
	  target="$(CURDIR)/.venv/transformers-$$version"; \
	  test -d "$$target" || $(BIN)/pip install --quiet --no-warn-conflicts --target "$$target" transformers==$$version; \
	  export PYTHONPATH="$$target"; \
	  $(BIN)/python -c "import transformers; assert transformers.__version__ == '$$version'"; \
	  PYTEST_DISABLE_PLUGIN_AUTOLOAD=1 $(BIN)/pytest -p xdist.plugin --numprocesses 2 --dist loadfile tests/model \
	    tests/hub/convert/test_export.py::test_a_file_of_prompts_gives_in_pages_what_each_gives_alone; \
	  unset PYTHONPATH; \
	done

# The whole suite, with every library at the lowest version that pyproject.toml allows.
test-lowest:
	test -x build/lowest/bin/pip || $(PYTHON) -m venv build/lowest
	sed '/^\[build-system/,/^$$/d' pyproject.toml | grep -oE '"[A-Za-z0-9-]+>=[0-9.]+' | sed 's/"//; s/>=/==/' > build/lowest.txt
	build/lowest/bin/pip install --quiet --constraint build/lowest.txt --editable ".[dev]"
	build/lowest/bin/pytest --numprocesses 2 --dist worksteal

.venv/installed: pyproject.toml constraints.txt
	@$(PYTHON) -c "import sys; sys.exit(0 if (3, 11) <= sys.version_info < (3, 15) else \
	  'The tested torch needs Python 3.11 to 3.14. Name one of those, as in: make train PYTHON=python3.13')"
	@$(PYTHON) -c "import platform, sys; sys.exit(0 if (sys.platform, platform.machine()) != ('darwin', 'x86_64') else \
	  'torch has no build for Intel Macs, or for an Intel Python on Apple silicon. Use Linux, or an arm64 Python.')"
	@echo "Setting up .venv. The first time, this downloads torch and takes a few minutes."
	@test "$$(uname)" != Linux || echo "On Linux that is a CUDA build of several GB. README.md says how to get the small one."
	test -x $(BIN)/pip || $(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet --constraint constraints.txt --editable .
	touch $@

.venv/installed-dev: .venv/installed
	$(BIN)/pip install --quiet --constraint constraints.txt --editable ".[dev]"
	touch $@
