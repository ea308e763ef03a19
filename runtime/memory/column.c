#include "runtime/memory/column.h"

#include "runtime/memory/pagemap.h"

#include <stdint.h>
#include <sys/mman.h>

enum { FIRST_CAPACITY = 64 << 10 };

bool column_reserve(struct column *column, size_t more)
{
    if (more > SIZE_MAX / 4 - column->size)
        return false;
    size_t capacity = column->capacity ? column->capacity : FIRST_CAPACITY;
    while (capacity < column->size + more)
        capacity *= 2;
    void *data = column->data ? mremap(column->data, column->capacity, capacity, MREMAP_MAYMOVE)
                              : mmap(NULL, capacity, PROT_READ | PROT_WRITE,
                                     MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    if (data == MAP_FAILED)
        return false;
    if (capacity >= HUGE_PAGE)
        madvise(data, capacity, MADV_HUGEPAGE);
    column->data = data;
    column->capacity = capacity;
    return true;
}

void column_bequeath(const struct column *column, bool on)
{
    if (column->data)
        madvise(column->data, column->capacity, on ? MADV_DOFORK : MADV_DONTFORK);
}

void column_free(struct column *column)
{
    if (column->data)
        munmap(column->data, column->capacity);
    *column = (struct column){0};
}
