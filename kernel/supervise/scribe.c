#include "kernel/supervise/scribe.h"

#include "kernel/os/log.h"
#include "kernel/os/scratch.h"
#include "kernel/supervise/spawn.h"

#include <errno.h>
#include <string.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <unistd.h>

/* The empty entry would let a notebook's neighbour shadow the standard library. */
#define COMMAND                                                                                    \
    "import sys; sys.path[:] = filter(None, sys.path); import afresh.history.scribe as s; "        \
    "s.main()"

void scribe_open(struct scribe *scribe, struct workers *workers, char *interpreter)
{
    *scribe = (struct scribe){
        .workers = workers, .journal = scratch_open("afresh-history"), .channel = NO_DESCRIPTOR};
    scribe->interpreter = interpreter;
}

/* If this fails, the next entry tries again. A new scribe begins at the top of the journal. */
static void start(struct scribe *scribe)
{
    descriptor_close(&scribe->channel);
    char *argv[] = {scribe->interpreter, "-c", COMMAND, NULL};
    scribe->channel = spawn_service(scribe->workers, argv, scribe->journal);
}

/* A full channel means that it has been told already. */
static bool wake(const struct scribe *scribe)
{
    return send(scribe->channel, "", 1, MSG_DONTWAIT | MSG_NOSIGNAL) == 1 || errno == EAGAIN;
}

void scribe_append(struct scribe *scribe, struct bytes line, bool is_to_be_saved)
{
    ssize_t written = write(scribe->journal, line.data, line.size);
    if (written != (ssize_t)line.size) {
        log_line("no room for a cell of %zu bytes in the history", line.size);
        struct stat file; /* the next line would be joined to a part of this one */
        if (written > 0 && (fstat(scribe->journal, &file) != 0 ||
                            ftruncate(scribe->journal, file.st_size - written) != 0))
            log_line("the next cell may be missing from the history too");
    }
    if (is_to_be_saved && !wake(scribe))
        start(scribe);
}

void scribe_show_journal(const struct scribe *scribe, int call)
{
    channel_send(call, &(struct frame){.type = FRAME_ANSWER}, scribe->journal, MSG_DONTWAIT);
}
