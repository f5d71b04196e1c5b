PYTHON ?= python3
BIN := .venv/bin
INSTALLED := .venv/installed
BENCHMARKS := accuracy defaults applications family temporal temporal_tables \
	speed family_speed cp_peers temporal_speed scale survey

.PHONY: demo test lint docs benchmark gpu-check installs

demo: $(INSTALLED)
	$(BIN)/python examples/link_prediction.py

test: $(INSTALLED)
	$(BIN)/python -m pytest --numprocesses=2

lint: $(INSTALLED)
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

docs: $(INSTALLED)
	$(BIN)/sphinx-build --quiet --fail-on-warning docs build/html

# implicit is compiled here, and only its CPU code is wanted.
benchmark: $(INSTALLED)
	IMPLICIT_DISABLE_CUDA=1 $(BIN)/python -m pip install --quiet --constraint constraints.txt --editable ".[benchmark]"
	for name in $(BENCHMARKS); do $(BIN)/python benchmarks/$$name.py || exit; done

# This installs nothing: it needs a Python that has a CUDA build of torch and the test extra.
gpu-check:
	$(PYTHON) -c "import torch; assert torch.cuda.is_available(), 'torch sees no GPU'"
	$(PYTHON) -m pytest --quiet --device=cuda --numprocesses=logical --maxprocesses=14 \
		-k "not compiles" $(patsubst %,tests/test_%.py,cuda triton user_cases estimators updating ranking)
	PYTHONPATH=.:$$PYTHONPATH $(PYTHON) benchmarks/gpu.py

installs:
	PYTHON=$(PYTHON) .ci/installs

# torch goes first, so that nothing else picks another build of it.
$(INSTALLED): setup.cfg constraints.txt
	$(PYTHON) -m venv .venv
	$(BIN)/python -m pip install --quiet "$$(grep '^torch==' constraints.txt)"
	$(BIN)/python -m pip install --quiet --constraint constraints.txt --editable ".[dev]"
	touch $@
