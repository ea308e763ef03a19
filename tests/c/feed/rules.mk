# The feeder's pipeline without Python, in RAM and on the stand-in driver, under
# AddressSanitizer with UndefinedBehaviorSanitizer, and under ThreadSanitizer.

FEED_UNDER_TEST := tests/c/feed/test_pipeline.c $(wildcard runtime/feed/*.[ch]) \
	$(addprefix runtime/device/,device.c driver.c library.c failure.c absent.c) \
	runtime/os/hands.c runtime/os/library.c
FEED_TESTS := $(BUILD)/test-feed-address $(BUILD)/test-feed-thread

$(BUILD)/test-feed-address: private SANITIZERS := address,undefined
$(BUILD)/test-feed-thread: private SANITIZERS := thread
$(FEED_TESTS): $(FEED_UNDER_TEST) $(wildcard runtime/*/*.h) $(BUILD)/cuda-flags \
		| $(BUILD)/has-test-packages
	clang $(LANGUAGE) $(WARNINGS) $(CPPFLAGS) @$(BUILD)/cuda-flags -O1 -g -pthread \
		-fsanitize=$(SANITIZERS) -fno-sanitize-recover=all $(LDFLAGS) $(filter %.c,$^) -o $@ -ldl

.PHONY: test-feed
test-c: test-feed
test-feed: $(FEED_TESTS) standin
	state=$$(mktemp -d) && trap 'rm -r "$$state"' EXIT && for test in $(FEED_TESTS); do \
		STANDIN_DIR="$$state" LD_LIBRARY_PATH=$(BUILD)/standin $$test || exit; done
