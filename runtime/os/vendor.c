#include "runtime/os/vendor.h"

#include <string.h>

static bool starts_with(const char *text, const char *start)
{
    return strncmp(text, start, strlen(start)) == 0;
}

/* A snapshot gives up its mappings of these, so a user's file must not pass for one. */
enum device_file vendor_device_file(const char *path)
{
    const char *slash = strrchr(path, '/');
    if (!slash)
        return DEVICE_FILE_NONE;
    const char *name = slash + 1;
    if (strcmp(name, "dxg") == 0)
        return DEVICE_FILE_WSL;
    bool is_among_devices = starts_with(path, "/dev/") && !starts_with(path, "/dev/shm/");
    /* They lie elsewhere for the simulated card, and for a process that has changed its root. */
    bool is_native = is_among_devices ? starts_with(name, "nvidia")
                                      : !strcmp(name, "nvidia0") || !strcmp(name, "nvidiactl");
    return is_native ? DEVICE_FILE_NATIVE : DEVICE_FILE_NONE;
}

bool vendor_is_device_path(const char *path)
{
    return vendor_device_file(path) != DEVICE_FILE_NONE;
}
