# The stand-in driver. Its functions have NVIDIA's parameters, needed or not.

.PHONY: standin
standin: $(BUILD)/standin/libcuda.so.1 $(BUILD)/standin/libnvidia-ml.so.1

$(BUILD)/standin/lib%.so.1: tests/standin/%.c tests/standin/standin.h runtime/monitor/nvml_api.h \
		| $(BUILD)/has-build-packages
	@mkdir -p $(@D)
	$(COMPILE) -Wno-unused-parameter -fvisibility=default -shared -Wl,-soname,$(@F) $< -o $@
