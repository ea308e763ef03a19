#ifndef AFRESH_HEALTH_H
#define AFRESH_HEALTH_H

#include "runtime/device/device.h"

/* Runs a convolution on cuDNN, which must be loaded, and compares it with the CPU's. */
bool health_check(struct device *device);

#endif
