/*
 * The names that belong to the GPU's vendor. afresh/gpu/vendor.py is the same table for Python.
 */
#ifndef AFRESH_OS_VENDOR_H
#define AFRESH_OS_VENDOR_H

#include <stdbool.h>

#define VENDOR_DRIVER_LIBRARY "libcuda.so.1"
#define VENDOR_MONITOR_LIBRARY "libnvidia-ml.so.1"
#define VENDOR_VISIBILITY_VARIABLE "CUDA_VISIBLE_DEVICES"

enum device_file {
    DEVICE_FILE_NONE,
    DEVICE_FILE_NATIVE, /* /dev/nvidia0, /dev/nvidiactl and their kin */
    DEVICE_FILE_WSL,    /* /dev/dxg, through which WSL2 reaches every card */
};

/* These go by the path alone and do not allocate, so a fresh copy may call them. */
enum device_file vendor_device_file(const char *path);
bool vendor_is_device_path(const char *path);

#endif
