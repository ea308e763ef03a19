#include "protocol/json.h"

#include <inttypes.h>
#include <stdio.h>
#include <string.h>

static bool is_continuation(char byte)
{
    return ((unsigned char)byte & 0xC0) == 0x80;
}

static size_t announced_length(char first)
{
    unsigned char byte = (unsigned char)first;
    if (byte < 0x80)
        return 1;
    if (byte < 0xC2)
        return 0;
    if (byte < 0xE0)
        return 2;
    if (byte < 0xF0)
        return 3;
    return byte < 0xF5 ? 4 : 0;
}

/* The length of the character at `text`, or 0 if it is not well-formed. */
static size_t character_length(const char *text, size_t available)
{
    size_t length = announced_length(text[0]);
    if (length <= 1)
        return length;
    if (length > available)
        return 0;
    for (size_t i = 1; i < length; i++)
        if (!is_continuation(text[i]))
            return 0;
    unsigned lead = (unsigned)(unsigned char)text[0] << 8 | (unsigned char)text[1];
    bool overlong = (lead >= 0xE080 && lead < 0xE0A0) || (lead >= 0xF080 && lead < 0xF090);
    bool surrogate = lead >= 0xEDA0 && lead <= 0xEDBF;
    return overlong || surrogate || lead >= 0xF490 ? 0 : length;
}

static bool is_space(char byte)
{
    return byte == ' ' || byte == '\t' || byte == '\r' || byte == '\n';
}

/* cJSON takes bad UTF-8 anywhere, and control characters both as spaces and inside strings. */
static bool is_clean_text(struct bytes text)
{
    bool quoted = false, escaped = false;
    for (size_t at = 0, length; at < text.size; at += length) {
        char byte = text.data[at];
        length = character_length(text.data + at, text.size - at);
        if (length == 0 || ((unsigned char)byte < ' ' && (quoted || !is_space(byte))))
            return false;
        if (byte == '"' && !escaped)
            quoted = !quoted;
        escaped = byte == '\\' && !escaped;
    }
    return true;
}

cJSON *json_parse_object(struct bytes text)
{
    if (text.size == 0 || !is_clean_text(text))
        return NULL;
    const char *end = NULL;
    cJSON *object = cJSON_ParseWithLengthOpts(text.data, text.size, &end, false);
    if (!object)
        return NULL;
    while (end < text.data + text.size && is_space(*end))
        end++;
    if (cJSON_IsObject(object) && end == text.data + text.size)
        return object;
    cJSON_Delete(object);
    return NULL;
}

const char *json_string(const cJSON *object, const char *name)
{
    return cJSON_GetStringValue(cJSON_GetObjectItemCaseSensitive(object, name));
}

static void append_escape(struct buffer *out, unsigned char byte)
{
    static const char digits[] = "0123456789abcdef";
    if (byte >= 0x80)
        buffer_append(out, "\\ufffd", 6);
    else if (byte == '\n')
        buffer_append(out, "\\n", 2);
    else if (byte >= ' ')
        buffer_append(out, (char[]){'\\', (char)byte}, 2);
    else
        buffer_append(out, (char[]){'\\', 'u', '0', '0', digits[byte >> 4], digits[byte & 15]}, 6);
}

void json_quote(struct buffer *out, struct bytes text)
{
    buffer_append(out, "\"", 1);
    size_t copied = 0;
    for (size_t at = 0; at < text.size;) {
        unsigned char byte = (unsigned char)text.data[at];
        size_t length = character_length(text.data + at, text.size - at);
        if (length > 0 && byte >= ' ' && byte != '"' && byte != '\\') {
            at += length;
            continue;
        }
        buffer_append(out, text.data + copied, at - copied);
        append_escape(out, byte);
        copied = ++at;
    }
    if (copied < text.size)
        buffer_append(out, text.data + copied, text.size - copied);
    buffer_append(out, "\"", 1);
}

cJSON *json_integer(int64_t number)
{
    char digits[sizeof "-9223372036854775808"];
    snprintf(digits, sizeof digits, "%" PRId64, number);
    return cJSON_CreateRaw(digits);
}

cJSON *json_amount(int64_t amount)
{
    return amount < 0 ? cJSON_CreateNull() : json_integer(amount);
}

cJSON *json_text(struct bytes text)
{
    struct buffer quoted = {0};
    json_quote(&quoted, text);
    cJSON *value = quoted.failed ? NULL : cJSON_CreateRaw(quoted.data);
    buffer_free(&quoted);
    return value;
}

cJSON *json_append(cJSON *array, cJSON *item)
{
    if (array && item) {
        cJSON_AddItemToArray(array, item);
        return array;
    }
    cJSON_Delete(array);
    cJSON_Delete(item);
    return NULL;
}

cJSON *json_object(const struct json_member *members)
{
    cJSON *object = cJSON_CreateObject();
    for (const struct json_member *member = members; member->name; member++) {
        if (object && member->value) {
            cJSON_AddItemToObjectCS(object, member->name, member->value);
        } else {
            cJSON_Delete(member->value);
            cJSON_Delete(object);
            object = NULL;
        }
    }
    return object;
}

void json_write(struct buffer *out, cJSON *value)
{
    char *text = value ? cJSON_PrintUnformatted(value) : NULL;
    if (text)
        buffer_append(out, text, strlen(text));
    else
        out->failed = true;
    cJSON_free(text);
    cJSON_Delete(value);
}

size_t utf8_complete_length(struct bytes text)
{
    for (size_t tail = 1; tail <= 3 && tail <= text.size; tail++) {
        char byte = text.data[text.size - tail];
        if (!is_continuation(byte))
            return announced_length(byte) > tail ? text.size - tail : text.size;
    }
    return text.size;
}
