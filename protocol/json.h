/*
 * cJSON, and the things that it cannot be trusted with: rejecting what a client could not decode,
 * quoting arbitrary bytes (it stops at a NUL and passes invalid UTF-8 through), and large integers
 * (it keeps numbers as doubles). So write text with json_text, and integers with json_integer.
 */
#ifndef AFRESH_JSON_H
#define AFRESH_JSON_H

#include "protocol/bytes.h"

#include <cjson/cJSON.h>
#include <stdint.h>

/* NULL unless `text` is exactly one JSON object in valid UTF-8. Free with cJSON_Delete. */
cJSON *json_parse_object(struct bytes text);

/* NULL unless the member is a string. Borrowed from `object`, which may be NULL. */
const char *json_string(const cJSON *object, const char *name);

/* Appends `text` as a JSON string. Each byte that is not UTF-8 becomes U+FFFD. */
void json_quote(struct buffer *out, struct bytes text);

/*
 * Building a value. NULL stands for one that there was no memory for. Each function takes the
 * values that it is given and passes a NULL on, so a caller checks once, after json_write.
 */
cJSON *json_integer(int64_t number);
cJSON *json_amount(int64_t amount); /* null if it is negative, which stands for unknown */
cJSON *json_text(struct bytes text);
/* Returns the array. */
cJSON *json_append(cJSON *array, cJSON *item);

struct json_member {
    const char *name; /* not copied, so it must outlive the object */
    cJSON *value;
};
/* The list ends with a member that has no name. */
cJSON *json_object(const struct json_member *members);
/* As in JSON_OBJECT({"pid", json_integer(pid)}, {"alive", cJSON_CreateTrue()}). */
#define JSON_OBJECT(...) json_object((struct json_member[]){__VA_ARGS__, {0}})

/* Appends `value` and frees it. Sets `out->failed` if memory ran out, now or while it was built. */
void json_write(struct buffer *out, cJSON *value);

/* The length of `text` without a final character whose last bytes have yet to arrive. */
size_t utf8_complete_length(struct bytes text);

#endif
