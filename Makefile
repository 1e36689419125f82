PYTHON ?= python3
NEWEST_PYTHON ?= python3.15
CONDA ?= micromamba
BIN := .venv/bin
PIP = $(@D)/bin/python -m pip install --quiet --constraint constraints.txt
DEMO := work_dirs/demo

.PHONY: install demo test smoke classic newest lint constraints

install: .venv/installed

.newest/installed: PYTHON = $(NEWEST_PYTHON)
.venv/installed .newest/installed: setup.cfg constraints.txt
	$(PYTHON) -m venv $(@D)
	$(PIP) --editable ".[toolbox,dev]"
	@# The toolbox asks for the desktop's OpenCV, which does not load on a server with no libGL.
	@$(@D)/bin/python -c "import cv2" 2>/dev/null || \
		$(PIP) --force-reinstall --no-deps opencv-python-headless
	touch $@

demo: install
	$(BIN)/python tools/draw.py $(DEMO)/data
	$(BIN)/python tools/train.py configs/sipn_demo.py --data-root $(DEMO)/data --work-dir $(DEMO)
	$(BIN)/python tools/search.py $(DEMO)/model.safetensors $(DEMO)/data/query.jpg \
		--box $$(cat $(DEMO)/data/query_box.txt) \
		--gallery $(DEMO)/data/frames/c1s2_* --out-dir $(DEMO)/search

# One thread for each worker, so that results do not depend on the number of cores.
test: install
	OMP_NUM_THREADS=1 $(BIN)/python -m pytest --numprocesses=auto --maxprocesses=4 --dist=loadfile

smoke: install
	$(BIN)/python -m pytest tests/test_smoke.py

# The same on the classic stack, with compiled mmcv.
classic: .classic/installed
	.classic/bin/python -m pytest tests/test_smoke.py tests/fixtures/test_formats.py

.classic/installed: setup.cfg
	$(CONDA) create --quiet --yes --prefix $(CURDIR)/.classic --channel conda-forge \
		python=3.10 mmcv=2.1.0 mmdet mmengine torchvision pip
	.classic/bin/python -m pip install --quiet --editable . pytest \
		mmpretrain==1.2.0 "numpy<2" "setuptools<81"
	touch $@

# The same on the newest Python. .python-version is one behind, for ONNX Runtime.
newest: .newest/installed
	.newest/bin/python -m pytest tests/test_smoke.py tests/fixtures/test_formats.py

lint: install
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/lint-imports --no-cache --no-logo
	$(BIN)/mypy

# After upgrading packages in .venv and running the tests, record their versions.
constraints:
	$(BIN)/python .ci/constraints.py > constraints.txt
