#include "runtime/heap/census.h"

uint32_t census_add(struct census *census, const struct held *held, uint32_t holder, uint32_t flags)
{
    size_t number = census->rows.size ? census_size(census) : 1;
    size_t added = number + 1 - census_size(census);
    if (census->failed || !column_extend(&census->rows, added * sizeof(struct row)) ||
        !column_extend(&census->flags, added * sizeof(uint32_t))) {
        census->failed = true;
        return 0;
    }
    *census_row(census, number) = (struct row){
        .object = held->object,
        .holder = holder,
        .kind = held->kind->number,
    };
    *census_flags(census, number) = flags | age_of(held->object, held->kind);
    census->failed = !address_map_set(&census->numbers, (uintptr_t)held->object, (uint32_t)number);
    return (uint32_t)number;
}

void census_pin(struct census *census, size_t number)
{
    struct row *row = census_row(census, number);
    uint32_t *flags = census_flags(census, number);
    if (!(*flags & ROW_PINNED))
        Py_INCREF(row->object);
    *flags |= ROW_PINNED;
}

uint32_t census_add_root(struct census *census, PyObject *object, uint32_t flags)
{
    struct held held = describe_held(&(struct reader){.kinds = &census->kinds}, object);
    if (is_scalar(&held) || census_find(census, (uintptr_t)object))
        return 0;
    uint32_t number = census_add(census, &held, 0, flags);
    if (number)
        census_pin(census, number);
    return number;
}

static int by_address(const void *first, const void *second)
{
    const struct bulk *a = first, *b = second;
    return (a->memory.address > b->memory.address) - (a->memory.address < b->memory.address);
}

static int by_containing(const void *key, const void *item)
{
    uint64_t address = *(const uint64_t *)key;
    struct span memory = ((const struct bulk *)item)->memory;
    return address < memory.address ? -1 : address - memory.address >= memory.size;
}

size_t census_lender(struct census *census, struct span memory)
{
    size_t count = census->bulk.size / sizeof(struct bulk);
    if (!count)
        return 0;
    if (!census->is_bulk_sorted)
        qsort(census->bulk.data, count, sizeof(struct bulk), by_address);
    census->is_bulk_sorted = true;
    const struct bulk *found =
        bsearch(&memory.address, census->bulk.data, count, sizeof *found, by_containing);
    bool fits = found && memory.address + memory.size <= found->memory.address + found->memory.size;
    return fits ? found->number : 0;
}

void census_free(struct census *census)
{
    struct census old = *census;
    *census = (struct census){0}; /* first, since letting go of an object may run any code */
    ALL (number, &old)
        if (*census_flags(&old, number) & ROW_PINNED)
            Py_DECREF(census_row(&old, number)->object);
    column_free(&old.rows);
    column_free(&old.flags);
    column_free(&old.edges);
    column_free(&old.weak);
    column_free(&old.listings);
    column_free(&old.bulk);
    address_map_free(&old.numbers);
    kinds_free(&old.kinds);
}
