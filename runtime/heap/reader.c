#include "runtime/heap/reader.h"

#include <math.h>

static uint64_t value_token(enum form form, uint64_t bits)
{
    if (form == FORM_INTEGER && bits < TOKEN_HASHED)
        return bits | TOKEN_VALUE;
    return hash_step(hash_step(0, form + 1U), bits) | TOKEN_VALUE | TOKEN_HASHED;
}

uint64_t number_token(const struct reader *reader, PyObject *object, const struct kind *kind)
{
    if (kind->form == FORM_INTEGER) {
        int overflow;
        long long value = PyLong_AsLongLongAndOverflow(object, &overflow);
        return (uint64_t)(overflow ? (uintptr_t)object | age_bits(reader, object, kind->header)
                                   : value_token(FORM_INTEGER, (uint64_t)value));
    }
    union {
        double value;
        uint64_t bits;
    } number = {PyFloat_AsDouble(object)};
    return isnan(number.value) ? (uintptr_t)object : value_token(FORM_FLOAT, number.bits);
}

struct reading {
    struct tray tray;
    struct reader *reader;
    uint64_t hash;
};

static void read_parts(struct tray *tray)
{
    struct reading *reading = (struct reading *)tray;
    struct reader *reader = reading->reader;
    for (size_t i = 0; i < tray->count; i++) {
        struct laid part = tray->parts[i];
        struct held key = part.key ? describe_held(reader, part.key) : (struct held){0};
        struct held value = describe_held(reader, part.value);
        reading->hash = hash_part(reading->hash, key.token, value.token);
        if (reader->meet)
            reader->meet(reader, &key, &value);
    }
    tray->count = 0;
}

uint64_t read_object(struct reader *reader, PyObject *object, const struct kind *kind)
{
    struct reading reading; /* an initialiser would clear the whole tray */
    reading.tray.empty = read_parts;
    reading.tray.count = 0;
    reading.reader = reader;
    reading.hash = 0;
    uint64_t own = lay_out(&reading.tray, object, kind);
    read_parts(&reading.tray);
    return hash_step(reading.hash, own);
}
