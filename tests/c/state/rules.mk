# Unit tests for a state's container, under the sanitizers. tests/c/rules.mk defines SANITIZED.

STATE_SOURCES := $(wildcard runtime/state/*.[ch]) runtime/memory/spans.c $(wildcard runtime/os/hands.[ch])

$(BUILD)/test-state: $(STATE_SOURCES) $(CHANNEL_SOURCES) $(wildcard tests/c/state/*.c) \
		$(wildcard protocol/*.h tests/c/*.[ch]) | $(BUILD)/has-test-packages
	$(SANITIZED) $(LDFLAGS) $(filter %.c,$^) -o $@ -lsodium

.PHONY: test-c-state
test-c: test-c-state
test-c-state: $(BUILD)/test-state
	$<
