/*
 * When each block of memory was handed out.
 *
 * A freed object's address is used again, so an address does not say which object it is. But if
 * no block has been handed out there since the host, the object is the very one that the host has.
 * Not thread-safe: the interpreter's lock orders the calls.
 */
#ifndef AFRESH_MEMORY_BIRTHS_H
#define AFRESH_MEMORY_BIRTHS_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

enum { BIRTH_ALIGNMENT = 16 }; /* blocks that begin closer than this count as one */

enum age {
    AGE_HOST,     /* no block has begun there since the host was taken */
    AGE_RECORDED, /* nor since it was recorded, at the end of an import */
    AGE_IMPORT,   /* it was handed out during an import */
    AGE_NEW,
};

/* Two bits for each place in the address space, in one leaf for each gibibyte that is in use. */
enum {
    BIRTH_LEAF_BITS = 30,
    BIRTH_LEAF_COUNT = 1 << (48 - BIRTH_LEAF_BITS),
    BIRTH_MARK_MASK = 3,
    BIRTH_MARKS_PER_WORD = 32,
    BIRTH_WORDS_PER_LEAF = (1 << BIRTH_LEAF_BITS) / BIRTH_ALIGNMENT / BIRTH_MARKS_PER_WORD,
    BIRTH_WORDS_PER_PAGE = 512,
    BIRTH_PAGES_PER_LEAF = BIRTH_WORDS_PER_LEAF / BIRTH_WORDS_PER_PAGE,
};

struct birth_leaf {
    uint64_t words[BIRTH_WORDS_PER_LEAF];
    bool is_written[BIRTH_PAGES_PER_LEAF]; /* even to read one of the others would cost a fault */
    struct birth_leaf *next;
    size_t index;
};

/* It is here only so that births_age can be inlined: a census asks millions of times. */
extern struct births {
    struct birth_leaf *leaves[BIRTH_LEAF_COUNT];
    bool incomplete; /* a birth could not be noted, so nothing is proved until the next period */
} births __attribute__((visibility("hidden")));

static inline struct birth_leaf *births_leaf(uintptr_t block)
{
    size_t index = block >> BIRTH_LEAF_BITS;
    return index < BIRTH_LEAF_COUNT ? births.leaves[index] : NULL;
}

static inline size_t births_word(uintptr_t block)
{
    return block / BIRTH_ALIGNMENT / BIRTH_MARKS_PER_WORD % BIRTH_WORDS_PER_LEAF;
}

static inline unsigned births_shift(uintptr_t block)
{
    return (unsigned)(block / BIRTH_ALIGNMENT % BIRTH_MARKS_PER_WORD * 2);
}

void births_note(uintptr_t block, enum age age);

/* AGE_NEW for every block, once a birth could not be noted. */
static inline enum age births_age(uintptr_t block)
{
    struct birth_leaf *leaf = births_leaf(block);
    if (births.incomplete)
        return AGE_NEW;
    if (!leaf || !leaf->is_written[births_word(block) / BIRTH_WORDS_PER_PAGE])
        return AGE_HOST;
    return (enum age)(leaf->words[births_word(block)] >> births_shift(block) & BIRTH_MARK_MASK);
}

/* Starts a new period. */
void births_forget(void);

/* A period within the present one, and one at a time. At its end, its births count in both. */
void births_begin_inner(void);
void births_end_inner(void);

/* In place of its end: the inner period goes on as the only one. */
void births_forget_outer(void);

#endif
