#include "runtime/memory/address_map.h"
#include "tests/c/suite.h"

/* Distinct for each `n`, and spread over every level of the tree. */
static uintptr_t address_of(uint32_t n)
{
    return (uintptr_t)(n % 7) << 45 | (uintptr_t)(n % 5) << 31 | (uintptr_t)n * 48;
}

TEST(a_map_agrees_with_a_plain_list)
{
    enum { COUNT = 20000 };
    static uint32_t expected[COUNT];
    struct address_map map = {0};
    CHECK(address_map_get(&map, address_of(1)) == 0);
    for (int i = 0; i < COUNT; i++) {
        uint32_t n = (uint32_t)random_below(COUNT);
        expected[n] = (uint32_t)random_below(MAP_NUMBER_LIMIT);
        CHECK(address_map_set(&map, address_of(n), expected[n]));
    }
    for (uint32_t n = 0; n < COUNT; n++) {
        CHECK(address_map_get(&map, address_of(n)) == expected[n]);
        CHECK(address_map_get(&map, address_of(n) + 16) == 0);
    }
    address_map_free(&map);
}

TEST(neighbours_stay_apart_as_a_leaf_fills)
{
    enum { COUNT = 3 * MAP_LEAF_SIZE, BASE = 1 << 20 };
    static uint32_t expected[COUNT];
    struct address_map map = {0};
    for (uint32_t number = 1; number < COUNT; number++) {
        size_t slot = random_below(COUNT);
        CHECK(address_map_set(&map, BASE + slot * 16, expected[slot] = number));
        for (slot = 0; slot < COUNT; slot++)
            CHECK(address_map_get(&map, BASE + slot * 16) == expected[slot]);
    }
    address_map_free(&map);
}

TEST(a_number_that_is_no_address_has_no_place)
{
    struct address_map map = {0};
    CHECK(address_map_set(&map, 16, 1) && !address_map_set(&map, 32, MAP_NUMBER_LIMIT));
    CHECK(!address_map_set(&map, UINTPTR_MAX, 1) && !address_map_get(&map, UINTPTR_MAX));
    address_map_free(&map);
}

TEST(a_column_keeps_its_contents_and_grows_by_zeros)
{
    struct column column = {0};
    for (uint32_t n = 1; n <= 1 << 20; n++) {
        uint32_t *item = column_extend(&column, sizeof *item);
        CHECK(*item == 0);
        *item = n;
    }
    CHECK(!column_extend(&column, SIZE_MAX - 8));
    for (uint32_t n = 1; n <= 1 << 20; n++)
        CHECK(((uint32_t *)column.data)[n - 1] == n);
    column_free(&column);
}
