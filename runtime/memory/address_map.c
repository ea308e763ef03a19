#include "runtime/memory/address_map.h"

enum { COARSE_SIZE = MAP_LEAF_SIZE >> MAP_TAG_BITS };

static uint32_t *entries_of(const struct address_map *map)
{
    return (uint32_t *)map->nodes.data;
}

/* Returns its offset, or 0 if memory is short. */
static uint32_t add_node(struct address_map *map, uint32_t size)
{
    size_t end = map->nodes.size / sizeof(uint32_t);
    bool fits = end <= UINT32_MAX - size && column_extend(&map->nodes, size * sizeof(uint32_t));
    return fits ? (uint32_t)end : 0;
}

/* A fine leaf with the contents of a coarse one, or 0. */
static uint32_t refine(struct address_map *map, uint32_t coarse)
{
    uint32_t fine = add_node(map, MAP_LEAF_SIZE);
    for (uint32_t i = 0; fine && i < COARSE_SIZE; i++) {
        uint32_t entry = entries_of(map)[coarse - MAP_TAG_BITS + i];
        entries_of(map)[fine + (i << MAP_TAG_BITS) + (entry & MAP_TAG_MASK)] = entry;
    }
    return fine;
}

/* Gives the slot a leaf, or a fine one in place of its coarse one. Returns the slot's entry. */
static uint32_t *make_room(struct address_map *map, uintptr_t slot)
{
    uintptr_t top = slot >> (MAP_MIDDLE_BITS + MAP_LEAF_BITS);
    if (top >= MAP_ROOT_SIZE ||
        (!map->nodes.size && !column_extend(&map->nodes, MAP_ROOT_SIZE * sizeof(uint32_t))))
        return NULL;
    uint32_t middle = entries_of(map)[top] ? entries_of(map)[top] : add_node(map, MAP_MIDDLE_SIZE);
    if (!middle)
        return NULL;
    entries_of(map)[top] = middle;
    size_t link = middle + (slot >> MAP_LEAF_BITS) % MAP_MIDDLE_SIZE;
    uint32_t coarse = entries_of(map)[link];
    uint32_t leaf = coarse ? refine(map, coarse) : add_node(map, COARSE_SIZE);
    if (!leaf)
        return NULL;
    entries_of(map)[link] = coarse ? leaf : leaf + MAP_TAG_BITS;
    return address_map_entry(entries_of(map), entries_of(map)[link], slot);
}

bool address_map_set(struct address_map *map, uintptr_t address, uint32_t number)
{
    uintptr_t slot = address >> MAP_ALIGNMENT_BITS;
    uint32_t *entry = address_map_find(map, address);
    if (!entry || (*entry && (*entry ^ slot) & MAP_TAG_MASK))
        entry = make_room(map, slot);
    if (!entry || number >= MAP_NUMBER_LIMIT)
        return false;
    *entry = number << MAP_TAG_BITS | (uint32_t)(slot & MAP_TAG_MASK);
    return true;
}

void address_map_free(struct address_map *map)
{
    column_free(&map->nodes);
}
