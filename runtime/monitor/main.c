/*
 * The device monitor answers each FRAME_DEVICES call with a fresh reading, until its channel
 * closes.
 *
 * It is the only process that loads NVML. That library opens the device files and can block for
 * seconds, so it belongs neither in a process that forks nor in the kernel's loop.
 */
#include "protocol/channel.h"
#include "runtime/monitor/reading.h"

#include <signal.h>

static void answer(int call)
{
    static struct nvml nvml;
    static bool loaded;
    struct buffer why = {0}, reading = {0};
    loaded = loaded || nvml_load(&nvml, &why);
    if (loaded)
        reading_write(&nvml, &reading);
    else
        reading_write_absence(buffer_bytes(&why), &reading);

    if (reading.failed)
        descriptor_close(&call);
    channel_answer(call, 0, buffer_bytes(&reading));
    buffer_free(&reading);
    buffer_free(&why);
}

int main(void)
{
    /* Some clients interrupt a cell by signalling every descendant of the kernel. */
    signal(SIGINT, SIG_IGN);
    for (;;) {
        struct delivery delivery;
        enum channel_result result = channel_receive(INHERITED_CHANNEL, &delivery, 0);
        if (result == CHANNEL_CLOSED)
            return 0;
        if (result != CHANNEL_FRAME)
            continue;
        if (delivery.frame.type == FRAME_DEVICES)
            answer(delivery_take_descriptor(&delivery));
        delivery_free(&delivery);
    }
}
