# The client tests on the oldest and newest Pythons. It needs micromamba, and reaches conda-forge.

PYTHONS ?= 3.10 newest
PORTABLE_TESTS ?= tests/test_differential.py tests/test_widgets.py tests/test_clients.py \
	tests/test_environments.py

.PHONY: test-pythons
test-pythons: | $(BUILD)/has-build-packages
	TESTS="$(PORTABLE_TESTS)" sh tests/portability/run.sh "$(abspath $(BUILD))/pythons" $(PYTHONS)
