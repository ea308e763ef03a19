#include "runtime/memory/address_map.h"

/* The offset of the node that an entry leads to, which is made if need be. 0 if it cannot be. */
static uint32_t descend(struct address_map *map, size_t entry, uint32_t size)
{
    size_t end = map->nodes.size / sizeof(uint32_t);
    if (!((uint32_t *)map->nodes.data)[entry]) {
        if (end > UINT32_MAX - size || !column_extend(&map->nodes, size * sizeof(uint32_t)))
            return 0;
        ((uint32_t *)map->nodes.data)[entry] = (uint32_t)end;
    }
    return ((uint32_t *)map->nodes.data)[entry];
}

uint32_t *address_map_place(struct address_map *map, uintptr_t address)
{
    uintptr_t slot = address >> MAP_ALIGNMENT_BITS, top = slot >> (MAP_MIDDLE_BITS + MAP_LEAF_BITS);
    if (top >= MAP_ROOT_SIZE)
        return NULL;
    if (!map->nodes.size && !column_extend(&map->nodes, MAP_ROOT_SIZE * sizeof(uint32_t)))
        return NULL;
    uint32_t middle = descend(map, top, MAP_MIDDLE_SIZE);
    uint32_t leaf =
        middle ? descend(map, middle + (slot >> MAP_LEAF_BITS) % MAP_MIDDLE_SIZE, MAP_LEAF_SIZE)
               : 0;
    return leaf ? (uint32_t *)map->nodes.data + leaf + slot % MAP_LEAF_SIZE : NULL;
}

void address_map_free(struct address_map *map)
{
    column_free(&map->nodes);
}
