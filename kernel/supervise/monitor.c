#include "kernel/supervise/monitor.h"

#include "kernel/os/log.h"
#include "kernel/os/reserve.h"
#include "kernel/supervise/spawn.h"

#include <errno.h>
#include <string.h>
#include <sys/socket.h>
#include <unistd.h>

static bool start(struct monitor *monitor)
{
    descriptor_close(&monitor->channel);
    monitor->channel =
        spawn_service(monitor->workers, (char *[]){monitor->program, NULL}, STDERR_FILENO);
    return monitor->channel != NO_DESCRIPTOR;
}

void monitor_open(struct monitor *monitor, struct workers *workers, char *program)
{
    *monitor = (struct monitor){.workers = workers, .channel = NO_DESCRIPTOR};
    monitor->program = program;
    if (!start(monitor))
        fatal("could not run \"%s\": %s", program, strerror(errno));
}

void monitor_pass_on(struct monitor *monitor, const struct frame *frame, int call)
{
    bool has_died = !channel_send(monitor->channel, frame, call, MSG_DONTWAIT) && errno != EAGAIN &&
                    !is_shortage(errno);
    /* Not for a cell's mark, or a library that always crashes would do so at every cell. */
    if (has_died && call != NO_DESCRIPTOR && start(monitor))
        channel_send(monitor->channel, frame, call, MSG_DONTWAIT);
}
