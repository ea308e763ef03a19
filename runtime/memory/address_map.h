/*
 * A number for each address, where addresses that differ by less than 16 may count as one.
 *
 * It is a radix tree, not a hash table: objects that were made together are met together, and here
 * their entries share cache lines too. It takes a quarter as much memory as the range in use.
 */
#ifndef AFRESH_MEMORY_ADDRESS_MAP_H
#define AFRESH_MEMORY_ADDRESS_MAP_H

#include "runtime/memory/column.h"

#include <stdint.h>

/* A leaf is small, since much of a heap holds only texts and code, which get no numbers. */
enum {
    MAP_ALIGNMENT_BITS = 4,
    MAP_LEAF_BITS = 9,
    MAP_MIDDLE_BITS = 17,
    MAP_ROOT_BITS = 48 - MAP_MIDDLE_BITS - MAP_LEAF_BITS - MAP_ALIGNMENT_BITS,
    MAP_LEAF_SIZE = 1 << MAP_LEAF_BITS,
    MAP_MIDDLE_SIZE = 1 << MAP_MIDDLE_BITS,
    MAP_ROOT_SIZE = 1 << MAP_ROOT_BITS,
};

/* Zero-initialised is empty. An inner node's entries are the offsets of other nodes. */
struct address_map {
    struct column nodes;
};

/* Where the address's number is, or NULL if no place has been made for it. */
static inline uint32_t *address_map_find(const struct address_map *map, uintptr_t address)
{
    uint32_t *entries = (uint32_t *)map->nodes.data;
    uintptr_t slot = address >> MAP_ALIGNMENT_BITS, top = slot >> (MAP_MIDDLE_BITS + MAP_LEAF_BITS);
    if (!entries || top >= MAP_ROOT_SIZE || !entries[top])
        return NULL;
    uint32_t leaf = entries[entries[top] + (slot >> MAP_LEAF_BITS) % MAP_MIDDLE_SIZE];
    return leaf ? &entries[leaf + slot % MAP_LEAF_SIZE] : NULL;
}

/* 0 if none has been stored. */
static inline uint32_t address_map_get(const struct address_map *map, uintptr_t address)
{
    const uint32_t *place = address_map_find(map, address);
    return place ? *place : 0;
}

/* Makes the place if need be. It is valid until the next call, and NULL if memory is short. */
uint32_t *address_map_place(struct address_map *map, uintptr_t address);

/* Leaves it empty and usable. */
void address_map_free(struct address_map *map);

#endif
