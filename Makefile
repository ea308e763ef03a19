# The one build. `make` compiles into runtime/afresh/, which is then the whole package.
#
#   make demo     run examples/unet_refit.ipynb     make lint     linters and the type checker
#   make test     lint, C tests, Python tests       make format   apply the formatters
#   make bench    the benchmarks                    make fuzz     FUZZ_SECONDS on each parser
#   make wheel    a wheel and a source package      make soak     2,000 resets among faults
#   make test-quick                                 the checks that take about a minute
#   make corpus                                     many libraries, beside ipykernel
#   make test-ipykernel                             ipykernel's own tests, against afresh
#   make test-wheel, make test-pythons              on a bare Debian; on other Pythons
#   make bench-conda                                the kernel's benchmark, on conda's Python
#   make gpu-bundle, make gpu-check                 checks for a machine that has a GPU
#
# Each target installs what it needs: Debian packages, then Python packages into .venv.

PYTHON ?= python3
BUILD ?= build
PACKAGE ?= runtime/afresh
VENV ?= .venv

CFLAGS ?= -O2 -g
WARNINGS := -Wall -Wextra -Wshadow -Wconversion -Wformat=2 -Wstrict-prototypes \
	-Wmissing-prototypes -Wvla -Werror
LANGUAGE := -std=c11 -D_GNU_SOURCE -I.
# Expanded late, because Python may only just have been installed.
PYTHON_API = -DPy_LIMITED_API=0x030A0000 \
	-isystem "$(shell "$(PYTHON)" -c 'import sysconfig; print(sysconfig.get_path("include"))')"
# The build works without NVIDIA's headers too; device features then say why they cannot.
FIND_CUDA = "$(PYTHON)" runtime/afresh/compiled/toolkit.py $(VENV)/lib/python*/site-packages
COMPILE = $(CC) $(LANGUAGE) $(WARNINGS) -pthread -fPIC -fvisibility=hidden $(CPPFLAGS) $(CFLAGS)

files = $(sort $(shell find $(2) -name '$(1)'))
PROTOCOL_SOURCES := $(wildcard protocol/*.c)
CHANNEL_SOURCES := protocol/bytes.c protocol/frame.c protocol/channel.c protocol/ending.c \
	protocol/ring.c protocol/procfs.c
KERNEL_SOURCES := $(PROTOCOL_SOURCES) $(call files,*.c,kernel)
# Only these are given Python's headers, so no other part of the runtime can come to depend on them.
PYTHON_SOURCES := $(wildcard runtime/bindings/*.c runtime/heap/*.c)
DEVICE_SOURCES := $(wildcard runtime/device/*.c) runtime/bindings/cell.c runtime/bindings/device.c
EXTENSION_SOURCES := $(PYTHON_SOURCES) \
	$(wildcard $(patsubst %,runtime/%/*.c,snapshot memory os device feed state))
MONITOR_SOURCES := $(CHANNEL_SOURCES) protocol/json.c runtime/os/library.c \
	$(wildcard runtime/monitor/*.c)
objects = $(1:%.c=$(BUILD)/%.o)

KERNEL := $(PACKAGE)/bin/afresh-kernel
MONITOR := $(PACKAGE)/bin/afresh-monitor
NATIVE := $(PACKAGE)/_native.abi3.so
SPEC := $(PACKAGE)/kernel.json

.DELETE_ON_ERROR:
.PHONY: all clean always
all: $(KERNEL) $(MONITOR) $(NATIVE) $(SPEC)

$(call objects,$(PYTHON_SOURCES)): private LANGUAGE += $(PYTHON_API)
$(call objects,$(DEVICE_SOURCES)): private LANGUAGE += @$(BUILD)/cuda-flags
$(call objects,$(DEVICE_SOURCES)): $(BUILD)/cuda-flags
$(BUILD)/%.o: %.c | $(BUILD)/has-build-packages
	@mkdir -p $(@D)
	$(COMPILE) -MMD -MP -c $< -o $@

# Rewritten only when the flags change, so that headers installed later cause a rebuild.
$(BUILD)/cuda-flags: always | $(BUILD)/has-build-packages
	@$(FIND_CUDA) >$@.new
	@cmp -s $@.new $@ || cp $@.new $@

$(KERNEL): $(call objects,$(KERNEL_SOURCES))
	@mkdir -p $(@D)
	$(COMPILE) $(LDFLAGS) $^ -o $@ -lzmq -lsodium -lcjson $(LDLIBS)

$(MONITOR): $(call objects,$(MONITOR_SOURCES))
	@mkdir -p $(@D)
	$(COMPILE) $(LDFLAGS) $^ -o $@ -lcjson -ldl

$(NATIVE): $(call objects,$(CHANNEL_SOURCES) $(EXTENSION_SOURCES))
	@mkdir -p $(@D)
	$(COMPILE) $(LDFLAGS) -shared $^ -o $@ -lsodium -ldl -lm

$(SPEC): kernel.json
	install -D -m 644 $< $@

clean:
	rm -rf $(BUILD) $(PACKAGE)/bin $(NATIVE) $(SPEC)

-include $(patsubst %.o,%.d,$(call objects,$(KERNEL_SOURCES) $(EXTENSION_SOURCES) $(MONITOR_SOURCES)))

# Set-up.

$(foreach use,build demo test wheel,$(BUILD)/has-$(use)-packages): \
		$(BUILD)/has-%-packages: runtime/packaging/system_packages.sh
	@CC="$(CC)" CPPFLAGS='$(CPPFLAGS)' PYTHON="$(PYTHON)" sh $< $*
	@mkdir -p $(@D) && touch $@

# The editable install builds, puts runtime/ on the path and registers the kernelspec.
$(VENV)/has-demo $(VENV)/has-test: $(VENV)/has-%: pyproject.toml kernel.json \
		| $(BUILD)/has-%-packages
	"$(PYTHON)" -m venv $(VENV)
	$(VENV)/bin/python -m pip install --quiet 'pip>=25.1' # for --group
	$(VENV)/bin/python -m pip install --quiet --editable . --group $*
	@touch $@

# Running. The build comes after the set-up, not beside it, since both run the compiler.

RUN := PATH="$(abspath $(VENV))/bin:$$PATH"
C_FILES := $(call files,*.[ch],protocol kernel runtime tests)

# The tests of one file share kernels, so each file stays with one job.
TEST_JOBS ?= 2
PYTEST = $(RUN) python -m pytest --numprocesses $(TEST_JOBS) --dist loadfile

.PHONY: demo picture test test-quick bench wheel lint lint-python format
demo: $(VENV)/has-demo
	@$(MAKE) --no-print-directory all
	$(RUN) python examples/run_notebook.py examples/unet_refit.ipynb $(BUILD)/demo

picture: $(VENV)/has-test
	@$(MAKE) --no-print-directory all
	PYTHONPATH=tests/support $(RUN) python tests/jupyter/picture.py docs/jupyterlab.png

test: $(VENV)/has-test
	@$(MAKE) --no-print-directory all standin cuda-builds lint test-c
	$(RUN) python -m compileall -q $(PACKAGE)
	$(PYTEST) tests

# No framework, and none of the slower faults.
QUICK_TESTS := tests/unit tests/carry/test_values.py tests/carry/test_random_programs.py \
	tests/kernel/test_request_types.py tests/kernel/test_cleanliness.py \
	tests/reset/test_awkward_errors.py tests/trials/test_refit.py tests/trials/test_refit_faults.py \
	tests/install/test_released_interface.py
test-quick: $(VENV)/has-test
	@$(MAKE) --no-print-directory all standin lint-python test-c
	$(PYTEST) -q $(QUICK_TESTS)

BENCHMARKS ?= $(basename $(notdir $(wildcard tests/bench/*.py)))
bench: $(VENV)/has-test
	@$(MAKE) --no-print-directory all standin
	$(RUN) python -m compileall -q $(PACKAGE) # as pip has done for the peers
	for name in $(BENCHMARKS); do PYTHONPATH=tests:tests/support $(RUN) python tests/bench/$$name.py || exit; done

wheel: | $(BUILD)/has-wheel-packages
	rm -f dist/afresh_kernel-*
	PYTHON="$(PYTHON)" sh runtime/packaging/wheel.sh "$(abspath $(BUILD))/wheel" dist

lint: lint-python
	clang-format --dry-run --Werror $(C_FILES)
	@# The wheel is built with clang, whose warnings are not gcc's.
	clang -fsyntax-only $(LANGUAGE) $(WARNINGS) $(PYTHON_API) $(CPPFLAGS) $(shell $(FIND_CUDA)) \
		$(filter-out tests/%,$(filter %.c,$(C_FILES)))
	printf '%s\n' $(filter %.c,$(C_FILES)) | \
		xargs -P "$$(nproc)" -I {} clang-tidy --quiet {} -- $(LANGUAGE) $(PYTHON_API) $(CPPFLAGS) \
		$(shell $(FIND_CUDA)) -fno-caret-diagnostics

lint-python: $(VENV)/has-test
	$(RUN) ruff check
	$(RUN) ruff format --check
	$(RUN) mypy
	$(RUN) lint-imports --no-cache

format: $(VENV)/has-test
	clang-format -i $(C_FILES)
	$(RUN) ruff check --select I --fix
	$(RUN) ruff format

# Outer folders first, since inner ones use their variables.
include $(sort $(wildcard tests/*/rules.mk)) $(sort $(wildcard tests/*/*/rules.mk))
