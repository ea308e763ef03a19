/*
 * A number for each address, where addresses that differ by less than 16 may count as one.
 *
 * It is a radix tree, not a hash table: objects that were made together are met together, and here
 * their entries share cache lines too. Clearing new memory is much of its cost, so leaves are
 * small, and one starts coarse: with an entry for each four addresses, until two want the same.
 */
#ifndef AFRESH_MEMORY_ADDRESS_MAP_H
#define AFRESH_MEMORY_ADDRESS_MAP_H

#include "runtime/memory/column.h"

#include <stdint.h>

enum {
    MAP_ALIGNMENT_BITS = 4,
    MAP_LEAF_BITS = 9,
    MAP_MIDDLE_BITS = 17,
    MAP_ROOT_BITS = 48 - MAP_MIDDLE_BITS - MAP_LEAF_BITS - MAP_ALIGNMENT_BITS,
    MAP_LEAF_SIZE = 1 << MAP_LEAF_BITS,
    MAP_MIDDLE_SIZE = 1 << MAP_MIDDLE_BITS,
    MAP_ROOT_SIZE = 1 << MAP_ROOT_BITS,
    /* Under its number, a leaf's entry says which of four addresses it is for. */
    MAP_TAG_BITS = 2,
    MAP_TAG_MASK = (1 << MAP_TAG_BITS) - 1,
    MAP_NUMBER_LIMIT = 1 << (32 - MAP_TAG_BITS),
};

/*
 * Zero-initialised is empty. An inner node's entries are the offsets of other nodes. A coarse
 * leaf's has MAP_TAG_BITS added, which is how far to shift an index into it.
 */
struct address_map {
    struct column nodes;
};

static inline uint32_t *address_map_entry(uint32_t *entries, uint32_t leaf, uintptr_t slot)
{
    uint32_t shift = leaf & MAP_TAG_MASK;
    return &entries[leaf - shift + (slot % MAP_LEAF_SIZE >> shift)];
}

/* The entry that is, or would be, the address's. NULL if it has no leaf yet. */
static inline uint32_t *address_map_find(const struct address_map *map, uintptr_t address)
{
    uint32_t *entries = (uint32_t *)map->nodes.data;
    uintptr_t slot = address >> MAP_ALIGNMENT_BITS, top = slot >> (MAP_MIDDLE_BITS + MAP_LEAF_BITS);
    if (!entries || top >= MAP_ROOT_SIZE || !entries[top])
        return NULL;
    uint32_t leaf = entries[entries[top] + (slot >> MAP_LEAF_BITS) % MAP_MIDDLE_SIZE];
    return leaf ? address_map_entry(entries, leaf, slot) : NULL;
}

/* 0 if none has been stored. */
static inline uint32_t address_map_get(const struct address_map *map, uintptr_t address)
{
    const uint32_t *entry = address_map_find(map, address);
    bool is_its_own = entry && !((*entry ^ address >> MAP_ALIGNMENT_BITS) & MAP_TAG_MASK);
    return is_its_own ? *entry >> MAP_TAG_BITS : 0;
}

/* False if memory is short, or the number is not below MAP_NUMBER_LIMIT. */
bool address_map_set(struct address_map *map, uintptr_t address, uint32_t number);

/* Leaves it empty and usable. */
void address_map_free(struct address_map *map);

#endif
