/*
 * A census: a row for every object that some roots lead to, with a shallow hash of it.
 *
 * It counts no references, since each such write would copy a page from the snapshots. So its
 * objects may be freed while it stands, and only a pinned one is safe to touch.
 */
#ifndef AFRESH_HEAP_CENSUS_H
#define AFRESH_HEAP_CENSUS_H

#include "runtime/heap/reader.h"
#include "runtime/memory/address_map.h"
#include "runtime/memory/spans.h"

enum row_flag {
    ROW_AGE = 3, /* an `enum age` */
    /* An object has these two from the root that census_walk first reaches it by. */
    ROW_USERS = 1 << 2,
    ROW_HELD_BACK = 1 << 3,   /* its library's state stays as the receiver has it */
    ROW_FRAMEWORK = 1 << 4,   /* a module whose classes' instances are held back too */
    ROW_STOP = 1 << 5,        /* it is not looked into */
    ROW_FIXTURE = 1 << 6,     /* each process has its own, and `hash` says which it is */
    ROW_NAMES = 1 << 7,       /* the texts in it have rows, however short */
    ROW_BULK = 1 << 8,        /* an array that owns plain bytes */
    ROW_PLAIN_ARRAY = 1 << 9, /* an array whose hash says all but what such bytes are */
    ROW_PINNED = 1 << 10,     /* the census has a reference to it after all */

    /* These are proof.c's. */
    ROW_MATCHED = 1 << 11, /* the receiver has an object of the host's at this address */
    ROW_OLD = 1 << 12,     /* it is the very object that the host, or an import, had here */
    ROW_TWIN = 1 << 13,    /* and the receiver has its own, which can stand for it */
    ROW_LATE = 1 << 14,    /* by way of the record of imports */
    ROW_AWAITED = 1 << 15, /* though only once it has done its last imports */
    ROW_CHANGED = 1 << 16,
    ROW_MARKED = 1 << 17, /* only within one function */

    /* And these are difference.c's. */
    ROW_SEALED = 1 << 18, /* Python has examined it, and answers for what it holds */
    ROW_LEADS = 1 << 19,  /* a change is to be found in it or below it */
    ROW_NEEDY = 1 << 20,  /* it, or something below it, may turn out not to cross */

    /* And these Python's, for guide.c. */
    ROW_SOUND = 1 << 21,   /* a probe has found nothing in it to decide on */
    ROW_SETTLED = 1 << 22, /* a probe has found something, which Python remembers */
};

/* Rows go by their numbers, and number 0 stands for none. */
struct row {
    PyObject *object;
    uint64_t hash;
    uint32_t holder; /* the row that it was first found in; 0 for a root */
    uint32_t edges;  /* where its own are among the census's */
    uint32_t kind;
};

/* An array that owns plain bytes. */
struct bulk {
    struct span memory;
    size_t number;
};

/* Zero-initialised is empty. */
struct census {
    struct column rows;
    struct column flags;    /* by row. They lie apart, since most passes read nothing else. */
    struct column edges;    /* for each row: how many it holds, and then those */
    struct column weak;     /* pairs of rows: one has a weak reference to the other, or its id() */
    struct column listings; /* modules.c's */
    struct column bulk;
    bool is_bulk_sorted;
    struct address_map numbers;
    struct kinds kinds;
    bool is_receiver; /* which has no use for edges, strong or weak */
    bool failed;      /* memory was short */
};

/* Some rows. */
struct numbers {
    const uint32_t *items;
    size_t count;
};

/* Loops over some rows, which must not move meanwhile, and over all. */
#define EACH(name, list)                                                                           \
    for (const uint32_t *name##_at = (list).items, *name##_end = name##_at + (list).count;         \
         name##_at != name##_end; name##_at++)                                                     \
        for (size_t name = *name##_at, name##_once = 1; name##_once; name##_once = 0)
#define ALL(name, census) for (size_t name = 1; name < census_size(census); name++)

static inline size_t census_size(const struct census *census)
{
    return census->flags.size / sizeof(uint32_t);
}

static inline struct row *census_row(const struct census *census, size_t number)
{
    return (struct row *)census->rows.data + number;
}

static inline uint32_t *census_flags(const struct census *census, size_t number)
{
    return (uint32_t *)census->flags.data + number;
}

static inline struct kind *census_kind(const struct census *census, size_t number)
{
    return census->kinds.all[census_row(census, number)->kind];
}

/* Whether, of the flags in `mask`, the row has just those in `wanted`. */
static inline bool census_has(const struct census *census, size_t number, uint32_t mask,
                              uint32_t wanted)
{
    return (*census_flags(census, number) & mask) == wanted;
}

/* The row that has this address. By now, another object may be there. */
static inline uint32_t census_find(const struct census *census, uintptr_t address)
{
    uint32_t number = address_map_get(&census->numbers, address);
    return number && (uintptr_t)census_row(census, number)->object == address ? number : 0;
}

/* The row whose object has this as its id(), or as its default hash. */
static inline uint32_t census_find_id(const struct census *census, uint64_t id)
{
    enum { HASH_SHIFT = 4 };
    uint32_t number = census_find(census, id);
    return number || id >> (64 - HASH_SHIFT) ? number : census_find(census, id << HASH_SHIFT);
}

static inline struct numbers numbers_in(const struct column *column)
{
    static const uint32_t none;
    return (struct numbers){column->data ? (const uint32_t *)column->data : &none,
                            column->size / sizeof(uint32_t)};
}

/* These two set `failed` if they cannot. */
static inline void numbers_add(struct census *census, struct column *column, size_t number)
{
    census->failed |= !column_append(column, &(uint32_t){(uint32_t)number}, sizeof(uint32_t));
}

static inline void add_word(struct census *census, struct column *column, uint64_t word)
{
    census->failed |= !column_append(column, &word, sizeof word);
}

/* Takes the last one out. 0 if there is none. */
static inline size_t numbers_pop(struct column *column)
{
    if (!column->size)
        return 0;
    column->size -= sizeof(uint32_t);
    return *(uint32_t *)(column->data + column->size);
}

static inline struct numbers census_edges(const struct census *census, size_t number)
{
    const uint32_t *count = numbers_in(&census->edges).items + census_row(census, number)->edges;
    return (struct numbers){count + 1, *count};
}

/* Makes a row, in the place of any that has the address. 0 if memory is short. */
uint32_t census_add(struct census *census, const struct held *held, uint32_t holder,
                    uint32_t flags);

/* Pins it. Returns 0 for a scalar, and for what is a root already. Call before census_walk. */
uint32_t census_add_root(struct census *census, PyObject *object, uint32_t flags);

/* The object must be known to be alive. */
void census_pin(struct census *census, size_t number);

/* The array that owns this memory, or 0. */
size_t census_lender(struct census *census, struct span memory);

/* Lets go of every object. Leaves it empty and usable. */
void census_free(struct census *census);

#endif
