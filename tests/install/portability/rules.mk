# The client tests on the oldest and newest Pythons, and the main jobs in every way of installing.
# They need micromamba, and reach conda-forge.

PYTHONS ?= 3.10 newest
PORTABLE_TESTS ?= tests/jupyter/test_differential.py tests/jupyter/test_widgets.py tests/jupyter/test_clients.py \
	tests/install/test_environments.py tests/carry/test_generators.py \
	tests/persist/test_format.py::test_the_state_of_format_1_opens

.PHONY: test-pythons test-setups bench-conda
test-setups: $(VENV)/has-test
	@$(MAKE) --no-print-directory all
	ALL_SETUPS=1 $(RUN) python -m pytest tests/install/portability

test-pythons: | $(BUILD)/has-build-packages
	TESTS="$(PORTABLE_TESTS)" sh tests/install/portability/run.sh "$(abspath $(BUILD))/pythons" $(PYTHONS)

# The kernel's benchmark on conda-forge's Python, which is built differently from Debian's.
CONDA_PYTHON_VERSION ?= 3.12
BENCH_CONDA = $(abspath $(BUILD))/bench-conda-$(CONDA_PYTHON_VERSION)
bench-conda: all
	[ -x "$(BENCH_CONDA)/bin/python" ] || micromamba create -q -y -p "$(BENCH_CONDA)" \
		--override-channels -c conda-forge python=$(CONDA_PYTHON_VERSION) pip
	"$(BENCH_CONDA)/bin/python" -m pip install --quiet cloudpickle ipykernel psutil xeus-python
	"$(BENCH_CONDA)/bin/python" -m compileall -q $(PACKAGE)
	PYTHONPATH="$(abspath $(PACKAGE)/..):tests:tests/support" "$(BENCH_CONDA)/bin/python" \
		tests/bench/kernels.py $(BENCH_OPTIONS)
