/*
 * The launcher is a Python that has already started. So it forks before it becomes the kernel, and
 * the fork is the first host, which then need not wait for a second interpreter.
 *
 * The kernel finds the fork's pid and channel in a variable. On that channel it sends one
 * FRAME_INHERIT for each of the descriptors that a host of its own making would have been given.
 */
#ifndef AFRESH_HEAD_START_H
#define AFRESH_HEAD_START_H

#include "protocol/channel.h"

#include <unistd.h>

#define HEAD_START_VARIABLE "AFRESH_HEAD_START"

/* In the order in which they are sent. */
static const int head_start_descriptors[] = {STDOUT_FILENO, STDERR_FILENO, INHERITED_CRASH_LOG,
                                             INHERITED_OUTPUT_WATCH, INHERITED_LATER_STDERR};

#endif
