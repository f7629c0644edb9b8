# Each target makes the virtual environment that it needs, under .venv/.
PYTHON ?= python3
DEV := .venv/dev/bin

.PHONY: demo test test-all lint fuzz sanitize bench gpu-check clean

demo: .venv/examples/ready
	.venv/examples/bin/python examples/digits.py

test: .venv/dev/ready
	$(DEV)/python -m pytest -q -n auto --dist worksteal

test-all: .venv/dev/ready
	$(DEV)/python -m pytest -q -n auto --dist worksteal -m ""
	$(DEV)/python tests/cuda/device_conformance.py --emulate --nvrtc

lint: .venv/dev/ready
	$(DEV)/ruff check .
	$(DEV)/ruff format --check .
	$(DEV)/mypy

fuzz: .venv/dev/ready
	$(DEV)/python tests/fuzz/sweep.py --programs 5000 --backend numpy
	$(DEV)/python tests/fuzz/sweep.py --programs 1000 --backend c

sanitize: .venv/dev/ready
	$(DEV)/python tests/runtime/sanitize.py

bench: .venv/bench/ready
	mkdir -p build
	.venv/bench/bin/python benchmarks/run.py --tools srcad-c,jax,torch,torch-compile --rounds 3 \
		--json build/bench.json
	.venv/bench/bin/python benchmarks/chart.py build/bench.json docs/performance.svg

# Uses the CuPy, JAX and PyTorch that $(PYTHON) already has, so it needs no network.
gpu-check:
	PYTHONPATH=.:codegen:$$PYTHONPATH $(PYTHON) benchmarks/gpu_check.py

.venv/%/ready: pyproject.toml
	$(PYTHON) -m venv .venv/$*
	.venv/$*/bin/python -m pip install --quiet --editable ".[$*]"
	touch $@

clean:
	rm -rf .venv build dist
