# The simulated card: CUDA's runtime and cuBLAS on the stand-in driver, for the frameworks' own
# CUDA builds. tests/support/simulated.py says how to use it.

CARD := $(BUILD)/card
CUDA_BUILDS := $(BUILD)/cuda-builds
IMITATED = $(wildcard $(VENV)/lib/python*/site-packages/nvidia/cu*/lib/$(@F))

standin: $(CARD)/libcudart.so.13 $(CARD)/libcublas.so.13 $(CARD)/libcublasLt.so.13 \
	$(CARD)/embedded.so

$(CARD)/embedded.so: tests/card/embedded.c
	@mkdir -p $(@D)
	$(COMPILE) -Wno-missing-prototypes -fvisibility=default -shared $< -o $@ -ldl

$(CARD)/libcudart.so.13: tests/card/devices.c tests/card/memory.c tests/card/kernels.c \
	$(BUILD)/standin/libcuda.so.1
$(CARD)/libcublas.so.13 $(CARD)/libcublasLt.so.13: tests/card/cublas.c

$(CARD)/lib%: tests/card/imitate.sh $(wildcard tests/card/*.h tests/standin/*.h) $(BUILD)/cuda-flags
	@mkdir -p $(@D)
	sh $< "$(IMITATED)" $@ $(COMPILE) @$(BUILD)/cuda-flags -Wno-unused-parameter \
		-Wno-missing-prototypes -fvisibility=default $(filter %.c %.so.1,$^) -ldl

# Each in a folder of its own: other tests want the CPU builds, and their dependencies would
# replace PyTorch's CUDA libraries.
.PHONY: cuda-builds
cuda-builds: $(addprefix $(CUDA_BUILDS)/,cupy xgboost jax tensorflow)
# Later wheels are stripped, so embedded.c cannot find the runtime that is linked into them.
CUPY_WHEEL := 'cupy-cuda13x<14.3'
$(CUDA_BUILDS)/cupy: WHEELS = $(CUPY_WHEEL)
$(CUDA_BUILDS)/xgboost: WHEELS = xgboost
$(CUDA_BUILDS)/jax: WHEELS = $(addsuffix ==$(JAX_VERSION),jax-cuda13-plugin jax-cuda13-pjrt)
$(CUDA_BUILDS)/tensorflow: WHEELS = tensorflow==$(shell $(VENV)/bin/python -c \
	'from importlib.metadata import version; print(version("tensorflow-cpu"))')
JAX_VERSION = $(shell $(VENV)/bin/python -c 'import jaxlib; print(jaxlib.__version__)')
$(CUDA_BUILDS)/%:
	rm -rf $@.new
	$(VENV)/bin/python -m pip install --quiet --no-deps --target $@.new $(WHEELS)
	mv $@.new $@
