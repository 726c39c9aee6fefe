PYTHON ?= python3
PORT ?= 5000
PYTEST = .venv/bin/pytest --numprocesses 2 --dist loadgroup --no-loadscope-reorder
export PROFILE ONLY PORT
export PATH := $(CURDIR)/.venv/bin:$(PATH)

.PHONY: install plan reproduce ui test test-slow lint

install: .venv/.installed

.venv/.installed: pyproject.toml constraints.txt
	test -x .venv/bin/pip || $(PYTHON) -m venv .venv
	.venv/bin/python -m pip install --constraint constraints.txt --editable '.[dev]'
	touch $@

plan: install
	@.venv/bin/disco plan $(if $(PROFILE),--profile "$$PROFILE") $(if $(ONLY),--only "$$ONLY")

reproduce: install
	$(if $(PROFILE),@.venv/bin/disco profile "$$PROFILE")
	.venv/bin/dvc repro $(if $(ONLY),"track@$$ONLY")
	@.venv/bin/disco show

ui: install
	.venv/bin/disco ui --port "$$PORT"

test: install
	$(PYTEST)

test-slow: install
	$(PYTEST) -m slow

lint: install
	.venv/bin/ruff check
	.venv/bin/ruff format --check
	.venv/bin/mypy
	.venv/bin/lint-imports
