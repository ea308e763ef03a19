/*
 * The kernel's parts. Only main.c, loop.c and dispatch.c see them together.
 *
 * The kernel is what must not die. It therefore holds no Python and no CUDA, and trusts neither
 * clients nor workers. Once a context has served, no failure ends it.
 *
 * jupyter/ faces the clients and supervise/ the workers. Neither includes the other: each part
 * keeps its own struct, which no other part reads or writes, and returns a verdict or news, which
 * dispatch.c routes. Both may use os/, and everything may use protocol/.
 */
#ifndef AFRESH_KERNEL_H
#define AFRESH_KERNEL_H

#include "kernel/control.h"
#include "kernel/jupyter/debugger.h"
#include "kernel/jupyter/requests.h"
#include "kernel/supervise/monitor.h"
#include "kernel/supervise/scribe.h"
#include "kernel/supervise/standby.h"
#include "kernel/supervise/supervisor.h"

struct kernel {
    struct sockets sockets;
    struct iopub iopub;
    struct capture capture;
    struct requests requests;
    struct control control;
    struct debugger debugger;
    struct workers workers;
    struct supervisor supervisor;
    struct pressure pressure;
    struct standby standby;
    struct scribe scribe;
    struct monitor monitor;
    int signals;    /* a signalfd */
    pid_t launcher; /* the parent that the kernel must not outlive, or 0 */
};

#endif
