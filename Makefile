# `make demo` and `make test` each set up a virtual environment of their own, on the Python that
# .python-version names: ONNX Runtime and TensorRT have no build for a later one.

VERSION := $(shell cat .python-version)
CPU_TORCH_INDEX := https://download.pytorch.org/whl/cpu
PYTEST := .venv-dev/bin/python -m pytest -n auto --maxprocesses 4 --dist loadfile

DRIVER := $(shell nvidia-smi --query-gpu=driver_version --format=csv,noheader 2>/dev/null \
	| sed -n '1s/^\([0-9]*\)\..*/\1/p')
GPU_EXTRA := $(if $(DRIVER),$(shell [ $(DRIVER) -ge 580 ] && echo ,cuda13 || echo ,cuda12))

.PHONY: demo test quick lint gpu-report
.PRECIOUS: .venv-%/ready

demo: .venv-demo/ready
	.venv-demo/bin/python examples/demo.py

test: .venv-dev/ready
	$(PYTEST)

quick: .venv-dev/ready
	$(PYTEST) -m "not slow"

lint: .venv-dev/ready
	.venv-dev/bin/ruff check .
	.venv-dev/bin/ruff format --check .
	.venv-dev/bin/mypy
	.venv-dev/bin/lint-imports

# It installs nothing: it runs on PYTHON, on `make test`'s environment, or on the machine's own.
gpu-report:
	PYTHONPATH="$(CURDIR)/src$${PYTHONPATH:+:$$PYTHONPATH}" PYENV_VERSION="$$(pyenv global 2>/dev/null | head -n 1)" \
		$(or $(PYTHON),$(wildcard .venv-dev/bin/python),python3) -m rs_bench.gpu_report $(ARGS)

.venv-%/ready: pyproject.toml .python-version
	python="$(or $(PYTHON),$$(sh .ci/find-python $(VERSION)))" && "$$python" -m venv --clear .venv-$*
	.venv-$*/bin/python -m pip install --quiet --upgrade pip
ifeq ($(DRIVER),)
	@# PyPI's torch for Linux brings gigabytes of CUDA libraries.
	.venv-$*/bin/pip install --quiet --retries 0 torch --index-url $(CPU_TORCH_INDEX) 2>/dev/null \
		|| echo "found no CPU-only build of torch; taking the default one"
endif
	.venv-$*/bin/pip install --quiet --editable ".[$*$(GPU_EXTRA)]"
	touch $@
