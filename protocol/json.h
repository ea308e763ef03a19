/*
 * The two things cJSON cannot be trusted with: rejecting what a client could not decode, and
 * quoting arbitrary bytes (it stops at a NUL and passes invalid UTF-8 through).
 */
#ifndef AFRESH_JSON_H
#define AFRESH_JSON_H

#include "protocol/bytes.h"

#include <cjson/cJSON.h>

/* NULL unless `text` is exactly one JSON object in valid UTF-8. Free with cJSON_Delete. */
cJSON *json_parse_object(struct bytes text);

/* NULL unless the member is a string. Borrowed from `object`, which may be NULL. */
const char *json_string(const cJSON *object, const char *name);

/* Appends `text` as a JSON string. Each byte that is not UTF-8 becomes U+FFFD. */
void json_quote(struct buffer *out, struct bytes text);

/* The length of `text` without a final character whose last bytes have yet to arrive. */
size_t utf8_complete_length(struct bytes text);

#endif
