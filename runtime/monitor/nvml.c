#include "runtime/monitor/nvml.h"

#include <dlfcn.h>
#include <string.h>

#define LIBRARY "libnvidia-ml.so.1"

static const struct {
    const char *name;
    size_t offset;
} symbols[] = {
#define X(result, name, parameters) {#name, offsetof(struct nvml, name)},
    NVML_FUNCTIONS(X)
#undef X
};

bool nvml_load(struct nvml *nvml, struct buffer *why)
{
    void *library = dlopen(LIBRARY, RTLD_NOW);
    if (!library) {
        buffer_printf(why, "could not load " LIBRARY);
        return false;
    }
    for (size_t i = 0; i < COUNT_OF(symbols); i++) {
        void *function = dlsym(library, symbols[i].name);
        if (!function) {
            buffer_printf(why, "the driver is too old: " LIBRARY " lacks %s", symbols[i].name);
            goto unload;
        }
        memcpy((char *)nvml + symbols[i].offset, &function, sizeof function);
    }
    int status = nvml->nvmlInit_v2();
    if (status == NVML_SUCCESS)
        return true;
    buffer_printf(why, "could not start NVML: %s", nvml->nvmlErrorString(status));
unload:
    dlclose(library);
    return false;
}
