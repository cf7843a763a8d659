PYTHON ?= $(shell command -v python3.11 || command -v python3)
# The real events that benchmarks run on; data/README.md says how to get them.
DATA ?= ../shared/data
# The commit that `make bench` measures this checkout against.
RELEASE ?= 2a988e5
# A Python that has PyTorch Geometric and pyg-lib, for the sampler's peer.
PYG_PYTHON ?= .venv/bin/python

export PATH := $(CURDIR)/.venv/bin:$(PATH)
export PIP_CONSTRAINT := $(PIP_CONSTRAINT) constraints.txt
RUN := .venv/bin/python -m

.PHONY: setup demo test test-quick test-extended campaign lint pretrained
.PHONY: bench bench-memory bench-building bench-quality bench-stores bench-physics bench-soak
.PHONY: bench-full-event bench-full-detector bench-any-detector

setup: .venv/.ready

.venv/.ready: pyproject.toml constraints.txt
	test -x .venv/bin/python || "$(PYTHON)" -m venv .venv
	$(RUN) pip install -e '.[dev]'
	$(RUN) heptrkx install-horovod
	$(RUN) heptrkx doctor
	touch $@

.venv/.bench: .venv/.ready
	$(RUN) pip install -e '.[bench]'
	touch $@

demo: setup
	.venv/bin/horovodrun -np 2 python scripts/hvd_distributed.py configs/gnn.yaml \
		--set output.dir=runs/demo

test: setup
	$(RUN) pytest -n 2 --dist loadfile

test-quick: setup
	$(RUN) pytest -n 2 --dist loadfile -m 'not slow and not extended'

test-extended: .venv/.bench
	$(RUN) pytest -n 2 --dist loadfile -m extended

campaign: setup
	$(RUN) tests.campaign

lint: setup
	$(RUN) ruff check .
	$(RUN) ruff format --check .
	$(RUN) mypy
	.venv/bin/lint-imports

pretrained: setup
	.venv/bin/python scripts/make_pretrained.py trackml-pixel $(DATA)/raw/particles
	.venv/bin/python scripts/make_pretrained.py trackml-full $(DATA)/raw/particles

bench: .venv/.bench
	$(RUN) benchmarks.speed $(DATA)/trackml-1gev
	$(RUN) benchmarks.regression $(RELEASE) $(DATA)/trackml-1gev

bench-memory: .venv/.bench
	$(RUN) benchmarks.memory

bench-building: .venv/.bench
	$(RUN) benchmarks.building $(DATA)/raw/full-no-truth

bench-quality: .venv/.bench
	$(RUN) benchmarks.quality $(DATA)/trackml-1gev
	$(RUN) benchmarks.precision $(DATA)/trackml-1gev

bench-stores: setup
	$(RUN) benchmarks.stores
	$(RUN) benchmarks.disk
	$(RUN) benchmarks.sampler --pyg-python $(PYG_PYTHON)

bench-physics: setup
	$(RUN) benchmarks.tracks $(DATA)/trackml-1gev
	$(RUN) benchmarks.aids $(DATA)/trackml-1gev

bench-full-event: setup
	$(RUN) benchmarks.full_event $(DATA)/raw

bench-full-detector: setup
	$(RUN) benchmarks.full_detector $(DATA)/raw

bench-any-detector: setup
	$(RUN) benchmarks.any_detector $(DATA)/raw

bench-soak: setup
	$(RUN) benchmarks.soak
