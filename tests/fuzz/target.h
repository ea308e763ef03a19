/* What libFuzzer calls, once for each input. */
#ifndef AFRESH_FUZZ_TARGET_H
#define AFRESH_FUZZ_TARGET_H

#include "tests/c/check.h"

#include <stddef.h>
#include <stdint.h>

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size);

#endif
