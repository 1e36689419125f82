PYTHON ?= python3
BIN := .venv/bin
DEMO := work_dirs/demo

.PHONY: install demo test lint

install: .venv/installed

.venv/installed: setup.cfg
	$(PYTHON) -m venv .venv
	$(BIN)/python -m pip install --quiet --editable ".[toolbox,dev]"
	touch $@

demo: install
	$(BIN)/python tools/draw.py $(DEMO)/data
	$(BIN)/python tools/train.py configs/sipn_demo.py --data-root $(DEMO)/data --work-dir $(DEMO)
	$(BIN)/python tools/search.py $(DEMO)/model.safetensors $(DEMO)/data/query.jpg \
		--box $$(cat $(DEMO)/data/query_box.txt) \
		--gallery $(DEMO)/data/frames/c1s2_* --out-dir $(DEMO)/search

test: install
	$(BIN)/python -m pytest

lint: install
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
