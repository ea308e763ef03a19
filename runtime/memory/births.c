#include "runtime/memory/births.h"

#include <sys/mman.h>

struct births births;
static struct birth_leaf *in_use;
static struct {
    struct birth_leaf *leaves;
    bool incomplete;
} outer; /* the period around an inner one */

__attribute__((cold, noinline)) static struct birth_leaf *add_leaf(size_t index)
{
    struct birth_leaf *leaf = MAP_FAILED;
    if (index < BIRTH_LEAF_COUNT && !births.incomplete)
        leaf = mmap(NULL, sizeof *leaf, PROT_READ | PROT_WRITE,
                    MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
    if (leaf == MAP_FAILED) {
        births.incomplete = true;
        return NULL;
    }
    madvise(leaf, sizeof *leaf, MADV_NOHUGEPAGE); /* it is sparse */
    leaf->next = in_use;
    leaf->index = index;
    births.leaves[index] = leaf;
    in_use = leaf;
    return leaf;
}

void births_note(uintptr_t block, enum age age)
{
    struct birth_leaf *leaf = births_leaf(block);
    if (!leaf)
        leaf = add_leaf(block >> BIRTH_LEAF_BITS);
    if (!leaf)
        return;
    uint64_t *word = &leaf->words[births_word(block)];
    bool *is_written = &leaf->is_written[births_word(block) / BIRTH_WORDS_PER_PAGE];
    if (!*is_written)
        *(volatile uint64_t *)word = 0; /* to read a new page first would cost a second fault */
    *is_written = true;
    *word = (*word & ~((uint64_t)BIRTH_MARK_MASK << births_shift(block))) |
            (uint64_t)age << births_shift(block);
}

/* Returns the leaves, which are no longer in use. */
static struct birth_leaf *set_aside(void)
{
    struct birth_leaf *all = in_use;
    for (; in_use; in_use = in_use->next)
        births.leaves[in_use->index] = NULL;
    return all;
}

static void free_leaves(struct birth_leaf *leaf)
{
    for (struct birth_leaf *next; leaf; leaf = next) {
        next = leaf->next;
        munmap(leaf, sizeof *leaf);
    }
}

void births_forget_outer(void)
{
    free_leaves(outer.leaves);
    outer.leaves = NULL;
    outer.incomplete = false;
}

void births_forget(void)
{
    free_leaves(set_aside());
    births.incomplete = false;
    births_forget_outer();
}

void births_begin_inner(void)
{
    outer.leaves = set_aside();
    outer.incomplete = births.incomplete;
    births.incomplete = false;
}

static void overlay(struct birth_leaf *leaf, const struct birth_leaf *newer)
{
    static const uint64_t low_bits = UINT64_MAX / BIRTH_MARK_MASK;
    for (size_t page = 0; page < BIRTH_PAGES_PER_LEAF; page++) {
        if (!newer->is_written[page])
            continue;
        leaf->is_written[page] = true;
        for (size_t i = page * BIRTH_WORDS_PER_PAGE; i < (page + 1) * BIRTH_WORDS_PER_PAGE; i++) {
            uint64_t marks = newer->words[i];
            uint64_t replaced = ((marks | marks >> 1) & low_bits) * BIRTH_MARK_MASK;
            leaf->words[i] = (leaf->words[i] & ~replaced) | marks;
        }
    }
}

void births_end_inner(void)
{
    struct birth_leaf *inner = set_aside();
    in_use = outer.leaves;
    outer.leaves = NULL;
    births.incomplete |= outer.incomplete;
    for (struct birth_leaf *leaf = in_use; leaf; leaf = leaf->next)
        births.leaves[leaf->index] = leaf;
    for (struct birth_leaf *next; inner; inner = next) {
        next = inner->next;
        if (births.leaves[inner->index]) {
            overlay(births.leaves[inner->index], inner);
            munmap(inner, sizeof *inner);
        } else {
            inner->next = in_use;
            in_use = births.leaves[inner->index] = inner;
        }
    }
}
