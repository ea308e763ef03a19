# Run `make gpu-bundle` where there is a network. Copy the checkout, with $(GPU_BUNDLE), to the
# machine that has the GPU, and run `make gpu-check` there. CHECKS="name ..." runs only some.
# `make gpu-rehearsal` does all that here, on the simulated card.

GPU_BUNDLE ?= dist/gpu-bundle
GPU_PYTHON ?= 3.12
GPU_REPORT ?= $(BUILD)/gpu/report.json
GPU_SECONDS ?= 560

.PHONY: gpu-bundle gpu-check gpu-rehearsal
gpu-bundle: | $(BUILD)/has-demo-packages
	"$(PYTHON)" -m venv $(BUILD)/gpu/pip
	PATH="$(abspath $(BUILD))/gpu/pip/bin:$$PATH" CC="$(CC)" \
		sh tests/hardware/bundle.sh $(GPU_BUNDLE) $(GPU_PYTHON)

gpu-check:
	@sh tests/hardware/run.sh "$(PYTHON)" $(GPU_BUNDLE) $(BUILD)/gpu/site "$(GPU_REPORT)" \
		$(GPU_SECONDS) $(CHECKS)

# A machine with the frameworks and nothing of Jupyter's, so that a gap in the bundle shows.
GPU_MACHINE := $(abspath $(BUILD))/gpu/machine
GPU_FRAMEWORKS ?= torch jax $(CUPY_WHEEL)
$(GPU_MACHINE)/has-frameworks: | $(BUILD)/has-demo-packages
	"$(PYTHON)" -m venv $(@D)
	$(@D)/bin/python -m pip install --quiet $(GPU_FRAMEWORKS)
	@touch $@

# It has longer than a card would, since the CPU does the card's work too.
gpu-rehearsal: $(VENV)/has-test $(GPU_MACHINE)/has-frameworks
	@$(MAKE) --no-print-directory standin gpu-bundle GPU_BUNDLE=$(BUILD)/gpu/bundle \
		GPU_PYTHON=$$($(GPU_MACHINE)/bin/python -c 'import sys; print("%d.%d" % sys.version_info[:2])')
	cd tests && PYTHONPATH=support $(RUN) python -m hardware.rehearse $(MAKE) --no-print-directory gpu-check \
		PYTHON=$(GPU_MACHINE)/bin/python GPU_BUNDLE=$(BUILD)/gpu/bundle GPU_SECONDS=3000 \
		GPU_REPORT=$(BUILD)/gpu/rehearsal.json
