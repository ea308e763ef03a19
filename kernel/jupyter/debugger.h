/*
 * The debugger's requests, and what has to outlast a context: whether it is on, and its set-up.
 *
 * While it is on, a thread of the context asks for one request at a time, so they are served even
 * when the cell is stopped, and simply wait during a reset. While it is off there is no such
 * thread, and they take their turn among the cells. debugInfo is answered here in either case,
 * since JupyterLab asks it of every notebook that it opens, however busy.
 */
#ifndef AFRESH_DEBUGGER_H
#define AFRESH_DEBUGGER_H

#include "kernel/jupyter/iopub.h"

struct debugger {
    struct sockets *sockets;
    struct iopub *iopub;

    TAILQ_HEAD(, request) queue; /* the first is the one being served */
    size_t count;
    bool is_with_context;
    int deliveries; /* of the first: a context may end before it has responded */
    int call;       /* on which the context's thread awaits a request */

    struct buffer info;   /* the body of a response to debugInfo */
    struct buffer set_up; /* for the next context, and empty if the debugger is off */
};

/* Borrows the other two for good. */
void debugger_open(struct debugger *debugger, struct sockets *sockets, struct iopub *iopub);
/* Takes `request`. */
void debugger_enqueue(struct debugger *debugger, struct request *request);
/* Serves what it can. Returns a request that the caller is to queue for the context, or NULL. */
struct request *debugger_advance(struct debugger *debugger);

void debugger_keep(struct debugger *debugger, struct bytes info, struct bytes set_up);
/* Takes `call`. */
void debugger_show_set_up(const struct debugger *debugger, int call);
/* `response` is to the request that was last delivered, or empty. Takes `call`, if there is one. */
void debugger_on_response(struct debugger *debugger, struct bytes response, int call);
void debugger_on_context_lost(struct debugger *debugger);
/* For when no context will come soon. */
void debugger_refuse_all(struct debugger *debugger, const char *why);

#endif
