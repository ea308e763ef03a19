# The one build. `make` compiles into runtime/afresh/, which is then the whole package.

PYTHON ?= python3
BUILD ?= build
PACKAGE ?= runtime/afresh

CFLAGS ?= -O2 -g
WARNINGS := -Wall -Wextra -Wshadow -Wconversion -Wformat=2 -Wstrict-prototypes \
	-Wmissing-prototypes -Wvla -Werror
PYTHON_INCLUDE := $(shell "$(PYTHON)" -c 'import sysconfig; print(sysconfig.get_path("include"))')
LANGUAGE := -std=c11 -D_GNU_SOURCE -DPy_LIMITED_API=0x030A0000 -I. -isystem "$(PYTHON_INCLUDE)"
COMPILE = $(CC) $(LANGUAGE) $(WARNINGS) -pthread -fPIC -fvisibility=hidden $(CPPFLAGS) $(CFLAGS)

CHANNEL_SOURCES := protocol/bytes.c protocol/frame.c protocol/channel.c
KERNEL_SOURCES := $(wildcard protocol/*.c kernel/*.c)
NATIVE_SOURCES := $(CHANNEL_SOURCES) $(wildcard runtime/*.c)
MONITOR_SOURCES := $(CHANNEL_SOURCES) protocol/json.c $(wildcard runtime/monitor/*.c)
objects = $(1:%.c=$(BUILD)/%.o)

KERNEL := $(PACKAGE)/bin/afresh-kernel
MONITOR := $(PACKAGE)/bin/afresh-monitor
NATIVE := $(PACKAGE)/_native.abi3.so

.PHONY: all clean
all: $(KERNEL) $(MONITOR) $(NATIVE)

$(BUILD)/%.o: %.c
	@mkdir -p $(@D)
	$(COMPILE) -MMD -MP -c $< -o $@

$(KERNEL): $(call objects,$(KERNEL_SOURCES))
	@mkdir -p $(@D)
	$(COMPILE) $(LDFLAGS) $^ -o $@ -lzmq -lsodium -lcjson

$(MONITOR): $(call objects,$(MONITOR_SOURCES))
	@mkdir -p $(@D)
	$(COMPILE) $(LDFLAGS) $^ -o $@ -lcjson -ldl

$(NATIVE): $(call objects,$(NATIVE_SOURCES))
	@mkdir -p $(@D)
	$(COMPILE) $(LDFLAGS) -shared $^ -o $@ -ldl

clean:
	rm -rf $(BUILD) $(PACKAGE)/bin $(NATIVE)

-include $(patsubst %.o,%.d,$(call objects,$(KERNEL_SOURCES) $(NATIVE_SOURCES) $(MONITOR_SOURCES)))
