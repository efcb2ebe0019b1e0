# `make demo` and `make test` each set up a virtual environment of their own.

PYTHON ?= python3
CPU_TORCH := torch==2.13.0+cpu
CPU_TORCH_INDEX := https://download.pytorch.org/whl/cpu

DRIVER := $(shell nvidia-smi --query-gpu=driver_version --format=csv,noheader 2>/dev/null \
	| sed -n '1s/^\([0-9]*\)\..*/\1/p')
GPU_EXTRA := $(if $(DRIVER),$(shell [ $(DRIVER) -ge 580 ] && echo ,cuda13 || echo ,cuda12))

.PHONY: demo test lint
.PRECIOUS: .venv-%/ready

demo: .venv-demo/ready
	.venv-demo/bin/python examples/demo.py

test: .venv-dev/ready
	.venv-dev/bin/python -m pytest -n auto --maxprocesses 4 --dist loadfile

lint: .venv-dev/ready
	.venv-dev/bin/ruff check .
	.venv-dev/bin/ruff format --check .
	.venv-dev/bin/mypy
	.venv-dev/bin/lint-imports

.venv-%/ready: pyproject.toml
	$(PYTHON) -m venv .venv-$*
	.venv-$*/bin/python -m pip install --quiet --upgrade pip
ifeq ($(DRIVER),)
	@# PyPI's torch for Linux brings gigabytes of CUDA libraries.
	.venv-$*/bin/pip install --quiet $(CPU_TORCH) 2>/dev/null \
		|| .venv-$*/bin/pip install --quiet $(CPU_TORCH) --index-url $(CPU_TORCH_INDEX) 2>/dev/null \
		|| echo "found no CPU-only build of torch; taking the default one"
endif
	.venv-$*/bin/pip install --quiet --editable ".[$*$(GPU_EXTRA)]"
	touch $@
