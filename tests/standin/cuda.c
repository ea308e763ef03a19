/* The stand-in's libcuda.so.1. */
#include "tests/standin/standin.h"

#include <stdbool.h>
#include <sys/mman.h>
#include <unistd.h>

enum {
    CUDA_SUCCESS = 0,
    CUDA_ERROR_NOT_INITIALIZED = 3,
    CUDA_ERROR_NO_DEVICE = 100,
    CUDA_ERROR_ASSERT = 710,
    CUDA_ERROR_UNKNOWN = 999,
};

int cuInit(unsigned flags);
int cuDeviceGetCount(int *count);
int cuCtxSynchronize(void);
int cuMemAlloc_v2(unsigned long long *address, size_t size);
/* Does what a failed assertion in device code does. */
void standin_fail_assertion(void);

/* A fork inherits this, and so can neither use the device nor initialise it again. */
static pid_t initialised_by;
static int sticky_error;

static bool is_usable(void)
{
    return initialised_by == getpid();
}

int cuInit(unsigned flags)
{
    if (initialised_by)
        return is_usable() ? CUDA_SUCCESS : CUDA_ERROR_NOT_INITIALIZED;
    int device = open_state(DEVICE_FILE, O_RDWR);
    struct flock lock = lock_of(getpid());
    if (device < 0 || fcntl(device, F_OFD_SETLK, &lock) != 0 ||
        mmap(NULL, 1, PROT_READ | PROT_WRITE, MAP_SHARED, device, 0) == MAP_FAILED)
        return CUDA_ERROR_NO_DEVICE;
    initialised_by = getpid();
    return CUDA_SUCCESS;
}

int cuDeviceGetCount(int *count)
{
    if (!is_usable())
        return CUDA_ERROR_NOT_INITIALIZED;
    *count = 1;
    return CUDA_SUCCESS;
}

int cuCtxSynchronize(void)
{
    return is_usable() ? sticky_error : CUDA_ERROR_NOT_INITIALIZED;
}

int cuMemAlloc_v2(unsigned long long *address, size_t size)
{
    static unsigned long long next_address = 1ULL << 40;
    int status = cuCtxSynchronize();
    if (status != CUDA_SUCCESS)
        return status;
    struct allocation allocation = {getpid(), size};
    int ledger = open_state(LEDGER_FILE, O_WRONLY | O_APPEND);
    bool recorded = write(ledger, &allocation, sizeof allocation) == sizeof allocation;
    close(ledger);
    *address = next_address;
    next_address += size;
    return recorded ? CUDA_SUCCESS : CUDA_ERROR_UNKNOWN;
}

void standin_fail_assertion(void)
{
    sticky_error = CUDA_ERROR_ASSERT;
}
