# Each target makes the virtual environment that it needs, under .venv/.
PYTHON ?= python3
DEV := .venv/dev/bin
MATRIX := -m pytest -q -n auto --dist worksteal tests/test_conformance.py tests/runtime tests/library
GENERATORS := call_sequences python_programs special_points library_calls
SEED ?= 0

.PHONY: demo test test-all test-matrix test-newest test-packages lint sanitize bench gpu-check gpu-wheels clean
.PHONY: fuzz fuzz-generators fuzz-effects fuzz-gradients fuzz-batches fuzz-compilers

demo: .venv/examples/ready
	.venv/examples/bin/python examples/digits.py

# Many tests start a Python, and with PYTHONDONTWRITEBYTECODE each would compile srcad again.
test: .venv/dev/ready
	$(DEV)/python -m compileall -q srcad codegen
	$(DEV)/python -m pytest -q -n auto --dist worksteal

test-all: .venv/all/ready
	.venv/all/bin/python -m pytest -q -n auto --dist worksteal -m ""
	.venv/all/bin/python tests/cuda/device_conformance.py --emulate --nvrtc

test-matrix: .venv/oldest/ready .venv/newest/ready
	gcc --version && clang --version  # srcad would fall back to NumPy without them
	CC=gcc .venv/oldest/bin/python $(MATRIX)
	CC=clang .venv/oldest/bin/python $(MATRIX)
	CC=gcc .venv/newest/bin/python $(MATRIX)
	CC=clang .venv/newest/bin/python $(MATRIX)

test-newest: .venv/newest/ready
	.venv/newest/bin/python $(MATRIX) --one-in 10

test-packages: .venv/packages/ready
	.venv/packages/bin/python tests/packages/run.py

lint: .venv/dev/ready
	$(DEV)/ruff check .
	$(DEV)/ruff format --check .
	$(DEV)/mypy

# The parts are independent, so `make -j2 fuzz SEED=7000000` runs fresh programs on two cores.
fuzz: fuzz-generators fuzz-effects fuzz-gradients fuzz-batches fuzz-compilers

fuzz-generators: $(GENERATORS:%=generate-numpy-%) $(GENERATORS:%=generate-c-%)

generate-numpy-%: .venv/dev/ready
	$(DEV)/python tests/generators/$*.py --programs 4500 --seed $(SEED) --backend numpy

generate-c-%: .venv/dev/ready
	$(DEV)/python tests/generators/$*.py --programs 500 --seed $$(($(SEED) + 5000)) --backend c

fuzz-effects: .venv/dev/ready
	$(DEV)/python tests/generators/nested_effects.py --programs 1000 --seed $(SEED) --backend numpy
	$(DEV)/python tests/generators/nested_effects.py --programs 50 --seed $$(($(SEED) + 5000)) --backend c

fuzz-gradients: .venv/dev/ready
	$(DEV)/python tests/fuzz/sweep.py --programs 5000 --first $(SEED) --backend numpy
	$(DEV)/python tests/fuzz/sweep.py --programs 1000 --first $(SEED) --backend c
	$(DEV)/python tests/fuzz/sweep.py --programs 1000 --first $$(($(SEED) + 100000)) --modes jvp hvp

fuzz-batches: .venv/dev/ready
	$(DEV)/python tests/fuzz/batches.py --programs 2000 --first $(SEED) --backend numpy
	$(DEV)/python tests/fuzz/batches.py --programs 300 --first $(SEED) --backend c

fuzz-compilers: .venv/dev/ready
	$(DEV)/python tests/fuzz/compilers.py --programs 150

sanitize: .venv/dev/ready
	$(DEV)/python tests/runtime/sanitize.py

bench: .venv/bench/ready
	mkdir -p build
	.venv/bench/bin/python benchmarks/run.py --tools srcad-c,jax,torch,torch-compile --rounds 3 \
		--json build/bench.json
	.venv/bench/bin/python benchmarks/chart.py build/bench.json docs/performance.svg

# Uses the CuPy, JAX and PyTorch that $(PYTHON) already has, so it needs no network.
gpu-check: $(if $(wildcard build/wheels),build/gpu-packages)
	PYTHONPATH=.:codegen:$$PYTHONPATH:build/gpu-packages $(PYTHON) benchmarks/gpu_check.py $(ARGS)

# What gpu-check needs besides CuPy and NumPy, to carry to a machine that has no network.
gpu-wheels:
	$(PYTHON) -m pip download --quiet --no-deps --dest build/wheels astor platformdirs scipy

build/gpu-packages: $(wildcard build/wheels/*.whl)
	rm -rf $@
	$(PYTHON) -m pip install --quiet --no-index --no-deps --target $@ $^

# An environment holds the extra that it is named after, unless a line here says otherwise.
EXTRAS = $*
.venv/all/ready: EXTRAS = dev,compiler,interop
.venv/%/ready: pyproject.toml
	$(PYTHON) -m venv .venv/$*
	.venv/$*/bin/python -m pip install --quiet --editable ".[$(EXTRAS)]"
	touch $@

.venv/packages/ready: pyproject.toml tests/packages/requirements.txt
	$(PYTHON) -m venv $(@D)
	$(@D)/bin/python -m pip install --quiet --editable . --requirement tests/packages/requirements.txt
	touch $@

# The two ends of the supported range. micromamba supplies a Python that is not on the PATH.
.venv/oldest/ready: VERSION = 3.11
.venv/oldest/ready: LIBRARIES = "numpy==2.0.*" "scipy==1.13.*"
.venv/newest/ready: VERSION = 3.14
.venv/newest/ready: LIBRARIES = numpy scipy
.venv/oldest/ready .venv/newest/ready: pyproject.toml
	rm -rf $(@D)
	python$(VERSION) -m venv $(@D) || \
		micromamba create --quiet --yes --prefix ./$(@D) --channel conda-forge python=$(VERSION) pip
	$(@D)/bin/python -m pip install --quiet --editable . $(LIBRARIES) pytest pytest-xdist
	touch $@

clean:
	rm -rf .venv build dist
