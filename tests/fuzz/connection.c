/* The input is a connection file. It is either refused with a cause, or complete. */
#include "protocol/connection.h"
#include "tests/fuzz/target.h"

#include <string.h>

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    struct connection connection;
    struct buffer error = {0};
    bool valid = connection_parse(&connection, (struct bytes){(const char *)data, size}, &error);
    CHECK(valid == (error.size == 0));
    for (size_t port = 0; valid && port < PORT_COUNT; port++) {
        const char *endpoint = connection.endpoints[port].data;
        CHECK(strncmp(endpoint, "tcp://", 6) == 0 || strncmp(endpoint, "ipc://", 6) == 0);
    }
    size_t secret_length = strlen(connection.curve_secret);
    CHECK(secret_length == 0 || secret_length == CURVE_KEY_LENGTH);
    connection_free(&connection);
    buffer_free(&error);
    return 0;
}
