PYTHON ?= python3
BIN := .venv/bin

.PHONY: demo test bench gpu noise installs reference

demo: .venv/demo.installed
	$(BIN)/python examples/cities.py cities.csv
	$(BIN)/gumbelmax sample cities.csv -k 5 --weights population --seed 2027

test: .venv/dev.installed
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/pytest -q -n 2 --dist loadfile

bench: .venv/bench.installed
	$(BIN)/python benchmarks/arrays.py --all-inputs
	$(BIN)/python benchmarks/tables.py
	$(BIN)/python benchmarks/probabilities.py
	$(BIN)/python benchmarks/language.py
	$(BIN)/python benchmarks/gradients.py
	$(BIN)/python benchmarks/search.py
	$(BIN)/python benchmarks/lab.py
	cd benchmarks && ../$(BIN)/python -m sweep

noise: .venv/dev.installed
	$(BIN)/python benchmarks/noise.py

installs: .venv/dev.installed
	$(BIN)/python tests/installs.py wheel git oldest newest

reference: .venv/dev.installed
	$(BIN)/python docs/build_reference.py

# Runs in the environment that is active, since the right build of torch depends on the card's driver.
gpu:
	$(PYTHON) -c "import torch; assert torch.cuda.is_available(), 'torch sees no CUDA card'"
	PYTHONPATH=src $(PYTHON) -m pytest -q tests/test_card.py tests/test_compiled.py
	PYTHONPATH=src $(PYTHON) benchmarks/gpu.py

$(BIN)/python:
	$(PYTHON) -m venv .venv

.venv/%.installed: pyproject.toml | $(BIN)/python
	$(BIN)/python -m pip install --quiet --editable ".[$*]"
	touch $@
