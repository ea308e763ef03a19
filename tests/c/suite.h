/* Test registration, and the random numbers that property tests draw on. */
#ifndef AFRESH_TESTS_SUITE_H
#define AFRESH_TESTS_SUITE_H

#include "protocol/bytes.h"
#include "tests/c/check.h"

#include <string.h>

struct test {
    const char *name;
    void (*run)(void);
};

/* The linker gathers every test into one array, so none can be left off a list. */
#define TEST(name)                                                                                 \
    static void name(void);                                                                        \
    static const struct test name##_entry = {#name, name};                                         \
    static const struct test *const name##_pointer                                                 \
        __attribute__((used, section("tests"), no_sanitize("address"))) = &name##_entry;           \
    static void name(void)

/* Unlike bytes_of, keeps NULs. */
#define LITERAL(text) ((struct bytes){text, sizeof(text) - 1})

/* Each test starts from the same seed: the program's argument, or 1. */
size_t random_below(size_t limit);
void random_fill(char *out, size_t size);

bool same_bytes(struct bytes first, struct bytes second);

#endif
