#include "tests/c/suite.h"

#include "tests/c/datagrams.h"

extern const struct test *const __start_tests[], *const __stop_tests[];

size_t random_below(size_t limit)
{
    return (size_t)random() % limit;
}

void random_fill(char *out, size_t size)
{
    for (size_t i = 0; i < size; i++)
        out[i] = (char)random();
}

bool same_bytes(struct bytes first, struct bytes second)
{
    return first.size == second.size &&
           (first.size == 0 || memcmp(first.data, second.data, first.size) == 0);
}

int main(int argc, char **argv)
{
    unsigned seed = argc > 1 ? (unsigned)atoi(argv[1]) : 1;
    uint64_t descriptors = open_descriptors();
    int passed = 0;
    for (const struct test *const *test = __start_tests; test < __stop_tests; test++, passed++) {
        fprintf(stderr, "%s\n", (*test)->name);
        srandom(seed);
        (*test)->run();
        CHECK(open_descriptors() == descriptors);
    }
    printf("%s: %d passed, 0 failed\n", basename(argv[0]), passed);
    return passed == 0;
}
