PYTHON ?= python3
# Some of the pinned versions need Python 3.11.
PINS = $(shell $(PYTHON) -c 'import sys; sys.version_info < (3, 11) or print("-c constraints.txt")')
INSTALL = -m pip install --quiet $(PINS)
BUILD_INPUTS = pyproject.toml constraints.txt CMakeLists.txt $(wildcard csrc/*.* csrc/*/*) \
	models/zh/chaincrf_zh/model/model.json
# The tests that catch most mistakes for their time. The kernels run on one instruction set.
QUICK_TESTS = $(addprefix tests/,corpus crfsuite numpy spacy tags text test_atomic.py test_docs.py \
	test_options.py cli/test_*_commands.py engine/test_bad_values.py engine/test_enumeration.py \
	torch/test_*.py hf/test_aligner.py hf/test_collator.py hf/test_model.py tagger/test_*.py \
	tagger/features tagger/predict tagger/terms tagger/text tagger/train)
QUICK_FILTER = not (avx or triton or jax or test_properties or python_examples)
KERAS_TESTS = test-keras-tensorflow test-keras-jax test-keras-torch

.PHONY: demo quick test lint docs sanitize check-install check-versions check-aarch64 check-spark \
	benchmark clean $(KERAS_TESTS)

# In an environment of its own, with only what training needs.
demo: .venv-demo/installed
	.venv-demo/bin/chaincrf demo

quick: lint
	OMP_NUM_THREADS=1 .venv/bin/pytest --quiet --numprocesses auto -k "$(QUICK_FILTER)" $(QUICK_TESTS)

test: lint
	OMP_NUM_THREADS=1 .venv/bin/pytest --quiet --numprocesses auto --ignore tests/keras
	$(MAKE) --jobs 3 $(KERAS_TESTS)

# A process has one Keras back end.
$(KERAS_TESTS): test-keras-%: .venv/installed
	KERAS_BACKEND=$* OMP_NUM_THREADS=1 .venv/bin/pytest --quiet --confcutdir tests/keras tests/keras

lint: .venv/installed
	.venv/bin/ruff check
	.venv/bin/ruff format --check
	.venv/bin/lint-imports --no-cache --no-logo
	.venv/bin/mypy

docs:
	$(PYTHON) scripts/api_reference.py

# The kernel tests on a build with AddressSanitizer and UndefinedBehaviorSanitizer (Linux, GCC).
# Python itself is not instrumented, so the runtime is preloaded and its leaks are not counted.
# Its objects come from malloc, so that a read past one is seen.
sanitize: .venv/installed
	PATH="$(CURDIR)/.venv/bin:$$PATH" cmake -S . -B build/sanitize -G Ninja -DCHAINCRF_SANITIZE=ON
	.venv/bin/cmake --build build/sanitize
	LD_PRELOAD="$$($(CXX) -print-file-name=libasan.so) $$($(CXX) -print-file-name=libstdc++.so)" \
	ASAN_OPTIONS=detect_leaks=0 UBSAN_OPTIONS=print_stacktrace=1 OMP_NUM_THREADS=1 \
	SANITIZED_KERNELS=build/sanitize PYTHONMALLOC=malloc \
	.venv/bin/pytest --quiet --capture=sys tests/engine tests/torch tests/crfsuite \
		tests/tagger/predict/test_native.py --ignore tests/torch/test_dispatch.py --ignore tests/torch/export

# A wheel, an sdist, a git URL, a machine with no compiler and one with no torch, each in a new environment.
check-install:
	$(PYTHON) scripts/check_install.py

# The core tests on the oldest and on the newest versions that are allowed. Needs micromamba.
check-versions:
	$(PYTHON) scripts/check_versions.py

# Needs Debian's g++-aarch64-linux-gnu and qemu-user.
check-aarch64: .venv/installed
	.venv/bin/python scripts/check_kernels.py aarch64

# docs/spark.md on two local workers. Needs Java 17. PySpark stays out of .venv and `make test`.
check-spark: build/spark/installed
	PYTHONPATH="$(CURDIR)/build/spark" .venv/bin/pytest --quiet tests/spark

build/spark/installed: | .venv/installed
	.venv/bin/python $(INSTALL) --upgrade --target $(@D) "pyspark==4.3.*" "pandas<3"
	touch $@

benchmark: .venv/installed
	.venv/bin/python benchmarks/speed.py

clean:
	rm -rf .venv .venv-demo build

.venv/installed: TARGET = ".[crfsuite,hf,hub,jax,keras,onnx,serve,tables,torch,dev]"
.venv-demo/installed: TARGET = ".[torch]"
.venv/installed .venv-demo/installed: $(BUILD_INPUTS)
	$(PYTHON) -m venv $(@D)
	$(@D)/bin/python $(INSTALL) torch==2.13.0
	$(@D)/bin/python $(INSTALL) --editable $(TARGET) ./models/zh
	touch $@
