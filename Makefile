# `make demo` and `make test` set up all that they need: the Python in .python-version, a virtual environment
# in .venv and, on Debian and Ubuntu, the system libraries and a virtual display.

# The interpreter that creates VENV. If empty, scripts/make-venv finds or downloads one.
PYTHON ?=
VENV ?= .venv
BIN := $(abspath $(VENV))/bin
INSTALLED := $(VENV)/.installed
PEERS := $(VENV)/peers
RUN := PATH="$(BIN):$$PATH" scripts/with-libraries "$(abspath $(VENV))/system"

# Makes uv trust the system's certificates, which a proxy or a package mirror may require.
export UV_SYSTEM_CERTS ?= true

.PHONY: demo test benchmark docs check types unit format install kernels

demo: kernels
	$(RUN) labeltool demo $(ARGS)

test: install
	$(MAKE) --no-print-directory --jobs 2 check unit

benchmark: kernels $(PEERS)/.installed
	$(RUN) scripts/with-display python -m benchmarks --peers "$(PEERS)/bin/python" $(ARGS)

check: types
	"$(BIN)/ruff" check .
	"$(BIN)/ruff" format --check .
	"$(BIN)/lint-imports"

types: install
	mkdir -p build/packages
	ln -sfn ../../datasets build/packages/labeltool_datasets
	ln -sfn ../../model build/packages/labeltool_model
	ln -sfn ../../plugins build/packages/napari_labeltool
	"$(BIN)/mypy"

# The kernels are compiled first, or each of pytest's processes would compile them.
# With PYTHONDONTWRITEBYTECODE set, the same holds for the bytecode in every subprocess.
unit: kernels
	"$(BIN)/python" -m compileall -q benchmarks datasets labeltool model plugins
	"$(BIN)/python" -c 'from labeltool.engine.fitting.interactive_fit import InteractiveFitter; InteractiveFitter.warm_up()'
	OMP_NUM_THREADS=1 $(RUN) scripts/with-display pytest --numprocesses auto --maxprocesses 4 --dist loadgroup \
		--no-loadscope-reorder $(ARGS)

docs: install
	"$(BIN)/mkdocs" build

format: install
	"$(BIN)/ruff" check --fix-only .
	"$(BIN)/ruff" format .

# numba's cache misses changes to kernels that are called from another file.
kernels: $(VENV)/.kernels

$(VENV)/.kernels: $(INSTALLED) $(shell find model -name '*.py')
	find model -name '*.nb[ci]' -delete
	touch $@

install: $(INSTALLED)

# An environment whose interpreter is missing or of another version is out of date, whatever its timestamp.
VENV_VERSION := $(shell "$(BIN)/python" -c 'import sys; print(*sys.version_info[:2], sep=".")' 2>/dev/null)
ifneq ($(VENV_VERSION),$(shell cat .python-version))
.PHONY: $(INSTALLED)
endif

# uv's --compile-bytecode would include the libraries' own tests. Some libraries ship files that fail.
$(INSTALLED): setup.cfg constraints.txt
	scripts/make-venv "$(VENV)" "$(PYTHON)"
	"$(BIN)/uv" pip install --python "$(BIN)/python" --constraint constraints.txt --editable ".[dev]"
	"$(BIN)/python" -W ignore -m compileall -qq -j 0 -x '/_?tests?/' "$(VENV)"/lib/*/site-packages || true
	touch $@

$(PEERS)/.installed: benchmarks/peers/requirements.txt | $(INSTALLED)
	scripts/make-peers "$(BIN)/python" "$(PEERS)"
	touch $@
