#include "runtime/os/hidden_cards.h"

#include "runtime/os/imports.h"
#include "runtime/os/vendor.h"

#include <dlfcn.h>
#include <link.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

static pid_t hidden_in;

const char *cards_driver_path(void)
{
    void *handle = dlopen(VENDOR_DRIVER_LIBRARY, RTLD_LAZY | RTLD_NOLOAD);
    struct link_map *library = NULL;
    if (handle) {
        dlinfo(handle, RTLD_DI_LINKMAP, (void *)&library);
        dlclose(handle);
    }
    return library ? library->l_name : NULL;
}

static const char *getenv_for_driver(const char *name)
{
    bool hides = hidden_in == getpid() && strcmp(name, VENDOR_VISIBILITY_VARIABLE) == 0;
    return hides ? "" : getenv(name);
}

bool cards_hide(const char *driver_path)
{
    hidden_in = getpid();
    return dlopen(driver_path, RTLD_LAZY) &&
           imports_replace(driver_path, "getenv", (void *)getenv_for_driver);
}

void cards_show(void)
{
    hidden_in = 0;
}
