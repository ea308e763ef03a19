#include "protocol/json.h"
#include "tests/c/suite.h"

static const char expected[] = "{\"most\":9223372036854775807,\"least\":-9223372036854775808,"
                               "\"list\":[{\"text\":\"a\\u0000\\ufffd\"},null]}";

static void write_sample(struct buffer *out)
{
    cJSON *list =
        json_append(cJSON_CreateArray(), JSON_OBJECT({"text", json_text(LITERAL("a\0\xff"))}));
    list = json_append(list, cJSON_CreateNull());
    json_write(out, JSON_OBJECT({"most", json_integer(INT64_MAX)},
                                {"least", json_integer(INT64_MIN)}, {"list", list}));
}

TEST(integers_stay_exact_and_any_bytes_can_be_written)
{
    struct buffer out = {0};
    write_sample(&out);
    CHECK(bytes_equal(buffer_bytes(&out), expected));
    buffer_free(&out);
}

static int allocations_until_failure;

static void *fail_once(size_t size)
{
    return --allocations_until_failure == 0 ? NULL : malloc(size);
}

/* AddressSanitizer reports what a failure leaks or frees twice. */
TEST(whichever_allocation_fails_nothing_is_written)
{
    cJSON_InitHooks(&(cJSON_Hooks){fail_once, free});
    bool has_failed = true;
    for (int doomed = 1; has_failed; doomed++) {
        allocations_until_failure = doomed;
        struct buffer out = {0};
        write_sample(&out);
        has_failed = allocations_until_failure <= 0;
        CHECK(has_failed || doomed > 1);
        CHECK(out.failed == has_failed);
        CHECK(bytes_equal(buffer_bytes(&out), has_failed ? "" : expected));
        buffer_free(&out);
    }
    cJSON_InitHooks(NULL);
}
