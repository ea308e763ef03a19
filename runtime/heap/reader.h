/*
 * Reading one object shallowly: its type, its own fields, and a token for each thing that it holds.
 *
 * A number's token comes from its value. Any other is an address, so equal hashes in two forks say
 * that the same places are pointed to. Whether the same objects are there is for proof.c.
 */
#ifndef AFRESH_HEAP_READER_H
#define AFRESH_HEAP_READER_H

#include "runtime/heap/parts.h"

struct held {
    PyObject *object; /* NULL for the key of what has only a position */
    const struct kind *kind;
    uint64_t token;
};

/* One thing that an object held, as tokens. */
struct part {
    uint64_t key;
    uint64_t value;
};

struct parts {
    const struct part *items;
    size_t count;
};

struct reader {
    struct kinds *kinds;
    /* Called for each thing that the object holds, in order. May be NULL. */
    void (*meet)(struct reader *reader, const struct held *key, const struct held *value);
    /* Sets apart the tokens of texts that two forks may each have made at the same address. */
    bool is_receiver;
};

/* Returns its hash. It runs no Python code, and writes to no object. */
uint64_t read_object(struct reader *reader, PyObject *object, const struct kind *kind);

#define TOKEN_VALUE (UINT64_C(1) << 63)
#define TOKEN_HASHED (UINT64_C(1) << 62) /* otherwise the rest is the integer itself */

/* Whether a token was made from a value, and so means the same in every process. */
static inline bool token_is_value(uint64_t token)
{
    return token & TOKEN_VALUE;
}

/* The integer, if it could be an id(), and otherwise 0. No process has its heap below 4 GiB. */
static inline uint64_t token_as_id(uint64_t token)
{
    uint64_t number = token ^ TOKEN_VALUE;
    return number > UINT32_MAX && number < UINT64_C(1) << 48 ? number : 0;
}

enum { RECEIVERS_MARK = 4 }; /* beside a text's age, in the low bits of its address */

static inline bool token_is_receivers(uint64_t token)
{
    return !token_is_value(token) && token & RECEIVERS_MARK;
}

/* Whether it is a number or the like, whose identity does not matter. A NaN's does. */
static inline bool is_scalar(const struct held *held)
{
    enum form form = held->kind->form;
    return form == FORM_INTEGER || form == FORM_SINGLETON || token_is_value(held->token);
}

/* Whether its token says all that there is to know of it. */
static inline bool is_leaf(const struct held *held)
{
    return held->kind->form == FORM_TEXT || held->kind->form == FORM_LEAF || is_scalar(held);
}

static inline uint64_t age_bits(const struct reader *reader, PyObject *object, size_t header)
{
    enum age age = births_age((uintptr_t)object - header);
    return age | (age != AGE_HOST && reader->is_receiver ? RECEIVERS_MARK : 0U);
}

/* For what is known to be a plain string. It is not read. */
static inline uint64_t name_token(const struct reader *reader, PyObject *name)
{
    return (uintptr_t)name | age_bits(reader, name, 0);
}

/* For an int or a float. */
uint64_t number_token(const struct reader *reader, PyObject *object, const struct kind *kind);

static inline struct held describe_held(const struct reader *reader, PyObject *object)
{
    const struct kind *kind = kind_of(reader->kinds, object);
    uint64_t token = (uintptr_t)object;
    if (kind->form == FORM_TEXT || kind->form == FORM_LEAF)
        token |= age_bits(reader, object, kind->header);
    else if (kind->form == FORM_INTEGER || kind->form == FORM_FLOAT)
        token = number_token(reader, object, kind);
    return (struct held){object, kind, token};
}

/* An object's hash is that of its parts in order, with one more step for what lay_out returns. */
static inline uint64_t hash_part(uint64_t hash, uint64_t key, uint64_t value)
{
    return hash_step(key ? hash_step(hash, key) : hash, value);
}

#endif
