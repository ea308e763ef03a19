#include "protocol/connection.h"

#include "protocol/json.h"

#include <sodium.h>
#include <string.h>

static const char *const port_fields[PORT_COUNT] = {
    [PORT_SHELL] = "shell_port", [PORT_CONTROL] = "control_port", [PORT_STDIN] = "stdin_port",
    [PORT_IOPUB] = "iopub_port", [PORT_HEARTBEAT] = "hb_port",
};

static bool refuse(struct buffer *error, const char *field, const char *requirement)
{
    buffer_printf(error, "\"%s\" must be %s", field, requirement);
    return false;
}

static bool parse_endpoints(struct connection *connection, const cJSON *file, struct buffer *error)
{
    const char *transport = json_string(file, "transport");
    if (!transport || (strcmp(transport, "tcp") != 0 && strcmp(transport, "ipc") != 0))
        return refuse(error, "transport", "\"tcp\" or \"ipc\"");
    const char *address = json_string(file, "ip");
    if (!address || !*address)
        return refuse(error, "ip", "an address or a path");

    for (size_t port = 0; port < PORT_COUNT; port++) {
        const cJSON *number = cJSON_GetObjectItemCaseSensitive(file, port_fields[port]);
        if (!cJSON_IsNumber(number) || number->valuedouble != number->valueint ||
            number->valueint < 1 || number->valueint > 65535)
            return refuse(error, port_fields[port], "a whole number from 1 to 65535");
        buffer_printf(&connection->endpoints[port], "%s://%s%c%d", transport, address,
                      strcmp(transport, "tcp") == 0 ? ':' : '-', number->valueint);
    }
    return true;
}

static bool parse_keys(struct connection *connection, const cJSON *file, struct buffer *error)
{
    const char *key = json_string(file, "key");
    if (!key)
        return refuse(error, "key", "a string");
    const char *scheme = json_string(file, "signature_scheme");
    if (*key && scheme && strcmp(scheme, "hmac-sha256") != 0)
        return refuse(error, "signature_scheme", "\"hmac-sha256\"");
    buffer_append(&connection->key, key, strlen(key));

    const cJSON *curve = cJSON_GetObjectItemCaseSensitive(file, "curve_secretkey");
    if ((!curve || cJSON_IsNull(curve)) && !json_string(file, "curve_publickey"))
        return true;
    const char *secret = cJSON_GetStringValue(curve);
    if (!secret || strlen(secret) != CURVE_KEY_LENGTH)
        return refuse(error, "curve_secretkey", "40 characters of Z85");
    memcpy(connection->curve_secret, secret, sizeof connection->curve_secret);
    return true;
}

bool connection_parse(struct connection *connection, struct bytes text, struct buffer *error)
{
    *connection = (struct connection){0};
    cJSON *file = json_parse_object(text);
    if (!file) {
        buffer_printf(error, "it is not a JSON object");
        return false;
    }
    bool valid = parse_endpoints(connection, file, error) && parse_keys(connection, file, error);
    cJSON_Delete(file);
    /* An empty key turns signing off, so losing it must never pass for success. */
    if (valid && connection->key.failed)
        buffer_printf(error, "out of memory");
    return valid && !connection->key.failed;
}

void connection_free(struct connection *connection)
{
    for (size_t port = 0; port < PORT_COUNT; port++)
        buffer_free(&connection->endpoints[port]);
    if (connection->key.data)
        sodium_memzero(connection->key.data, connection->key.size);
    buffer_free(&connection->key);
    sodium_memzero(connection->curve_secret, sizeof connection->curve_secret);
}
