PYTHON ?= python$(shell cat .python-version)
VENV ?= .venv
BIN := $(VENV)/bin

.PHONY: demo test test-slow lint tflite-models

demo: $(VENV)/.installed
	$(BIN)/keras-mutualnet demo --out demo

test: $(VENV)/.for-tests
	$(BIN)/pytest -n 2 --dist loadfile -m "not slow"

test-slow: $(VENV)/.for-slow-tests
	$(BIN)/pytest -n 2 --dist worksteal -m slow

lint: $(VENV)/.for-tests
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy

tflite-models: $(VENV)/.for-tests demo
	$(BIN)/python tflite_models/make.py demo

$(VENV)/.installed: setup.py
	$(PYTHON) -m venv $(VENV)
	$(BIN)/pip install --editable .
	touch $@

$(VENV)/.for-tests: $(VENV)/.installed
	$(BIN)/pip install --editable ".[test]"
	-$(BIN)/pip install --editable ".[micro]"  # It has wheels for few platforms; its tests skip without it.
	touch $@

$(VENV)/.for-slow-tests: $(VENV)/.for-tests
	$(BIN)/pip install --editable ".[qat,test-slow]"
	touch $@
