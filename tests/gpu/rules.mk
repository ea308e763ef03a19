# Run `make gpu-bundle` where there is a network. Copy the checkout, with $(GPU_BUNDLE), to the
# machine that has the GPU, and run `make gpu-check` there. CHECKS="name ..." runs only some.

GPU_BUNDLE ?= dist/gpu-bundle
GPU_PYTHON ?= 3.12
GPU_SITE := $(BUILD)/gpu/site

.PHONY: gpu-bundle gpu-check
gpu-bundle: | $(BUILD)/has-demo-packages
	"$(PYTHON)" -m venv $(VENV)
	$(RUN) CC="$(CC)" sh tests/gpu/bundle.sh $(GPU_BUNDLE) $(GPU_PYTHON)

# An old-style run path also finds the libraries' own dependencies, without the frameworks seeing
# them as they would through LD_LIBRARY_PATH.
gpu-check: export LDFLAGS := -L$(GPU_BUNDLE)/lib \
	-Wl,--disable-new-dtags,-rpath,"$(abspath $(GPU_BUNDLE))/lib"
gpu-check: export PYTHONPATH := $(abspath $(GPU_SITE))
gpu-check: export JUPYTER_PATH := $(abspath $(GPU_SITE))/share/jupyter
gpu-check:
	@test -d $(GPU_BUNDLE) || { echo "$(GPU_BUNDLE) is missing: run make gpu-bundle" >&2; exit 1; }
	rm -rf $(GPU_SITE)
	"$(PYTHON)" -m pip install --quiet --no-index --no-deps --target $(GPU_SITE) \
		$(GPU_BUNDLE)/wheels/*.whl
	(cd runtime && find afresh -name '*.py' | tar -c -T -) | tar -x -C $(GPU_SITE)
	AFRESH_APT=no $(MAKE) --no-print-directory all BUILD=$(BUILD)/gpu PACKAGE=$(GPU_SITE)/afresh \
		CPPFLAGS="-isystem $(GPU_BUNDLE)/include"
	"$(PYTHON)" -m afresh install --prefix $(GPU_SITE)
	"$(PYTHON)" tests/gpu/check.py $(CHECKS)
