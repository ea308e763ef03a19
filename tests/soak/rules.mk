# Resets among faults at random moments. The test suite runs a short one.

SOAK_RESETS ?= 1000
SOAK_SEED ?= 1

.PHONY: soak
soak: $(VENV)/has-test
	@$(MAKE) --no-print-directory all
	SOAK_RESETS=$(SOAK_RESETS) SOAK_SEED=$(SOAK_SEED) \
		$(RUN) python -m pytest -s --timeout 0 tests/soak
