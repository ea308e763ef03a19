#include "runtime/os/library.h"

#include <dlfcn.h>
#include <link.h>
#include <string.h>

struct library library_open(const char *file, int flags, const struct symbol *symbols)
{
    void *handle = dlopen(file, flags);
    if (!handle)
        return (struct library){0};
    for (const struct symbol *symbol = symbols; symbol->name; symbol++) {
        if (!dlsym(handle, symbol->name)) {
            dlclose(handle);
            return (struct library){.missing = symbol->name};
        }
    }
    for (const struct symbol *symbol = symbols; symbol->name; symbol++) {
        void *function = dlsym(handle, symbol->name);
        memcpy(symbol->slot, &function, sizeof function);
    }
    return (struct library){.handle = handle};
}

static int measure_storage(struct dl_phdr_info *library, size_t size, void *data)
{
    (void)size;
    struct span *storage = data;
    if ((uintptr_t)library->dlpi_tls_data != storage->address)
        return 0;
    for (size_t i = 0; i < library->dlpi_phnum; i++)
        if (library->dlpi_phdr[i].p_type == PT_TLS)
            storage->size = library->dlpi_phdr[i].p_memsz;
    return 1;
}

struct span library_thread_storage(void *handle)
{
    void *start = NULL;
    if (dlinfo(handle, RTLD_DI_TLS_DATA, &start) != 0 || !start)
        return (struct span){0};
    struct span storage = {.address = (uintptr_t)start};
    dl_iterate_phdr(measure_storage, &storage);
    return storage;
}
