#include "kernel/jupyter/capture.h"

#include "kernel/os/log.h"
#include "protocol/channel.h"
#include "protocol/json.h"

#include <errno.h>
#include <fcntl.h>
#include <poll.h>
#include <string.h>
#include <sys/epoll.h>
#include <sys/ioctl.h>
#include <sys/mman.h>
#include <unistd.h>

enum {
    /*
     * Once a user's pipes have 64 MiB in all, Linux gives 8 KiB to each new one, in every program.
     * So ours are wide only from a flood to the end of its cell.
     */
    NARROW_PIPE = 64 << 10,
    WIDE_PIPE = 1 << 20,
    CHARACTER_WAIT_MS = 50,
    MESSAGE_TEXT = 128 << 10,
    FLUSH_DELAY_MS = 50,
    SMALL_READ = 32 << 10,
    REST_MS = 2,
    RING_VISIT_MS = 5,
    /*
     * Keeping stdout and stderr in order costs a message at each switch, and jupyter_server drops
     * output above 3,000 messages in 3 s. So there is a burst of 2,000 switches, then 200 a second;
     * past that, each stream stays in order but the two are no longer interleaved line by line.
     */
    SWITCH_COST_MS = 5,
    SWITCH_BURST = 2000,
};

static const char *const names[STREAM_COUNT] = {[STREAM_OUT] = "stdout", [STREAM_ERR] = "stderr"};

static enum stream other(enum stream stream)
{
    return stream == STREAM_OUT ? STREAM_ERR : STREAM_OUT;
}

void capture_open(struct capture *capture, struct iopub *iopub)
{
    *capture = (struct capture){
        .iopub = iopub, .watch = epoll_create1(EPOLL_CLOEXEC), .ring_file = NO_DESCRIPTOR};
    for (enum stream stream = 0; stream < STREAM_COUNT; stream++) {
        int ends[2];
        if (pipe2(ends, O_CLOEXEC) != 0)
            fatal("could not make a pipe: %s", strerror(errno));
        if (epoll_ctl(capture->watch, EPOLL_CTL_ADD, ends[0],
                      &(struct epoll_event){.events = EPOLLIN}) != 0)
            fatal("could not watch a pipe: %s", strerror(errno));
        fcntl(ends[1], F_SETSIG, ring_pipe_mark(stream));
        fcntl(ends[0], F_SETFL, O_NONBLOCK);
        capture->read_end[stream] = ends[0];
        capture->write_end[stream] = ends[1];
    }
}

int capture_read_end(const struct capture *capture, enum stream stream)
{
    return capture->read_end[stream];
}

int capture_write_end(const struct capture *capture, enum stream stream)
{
    return capture->write_end[stream];
}

int capture_watch(const struct capture *capture)
{
    return capture->watch;
}

/* A character that is cut in two stays behind until the rest of it arrives. */
static void publish(struct capture *capture, enum stream stream)
{
    struct bytes text = buffer_bytes(&capture->text[stream]);
    text.size = utf8_complete_length(text);
    if (text.size > 0)
        iopub_publish_text(capture->iopub, buffer_bytes(&capture->parent), names[stream], text);
    buffer_consume(&capture->text[stream], text.size);
}

static bool can_afford_switch(struct capture *capture)
{
    instant floor = clock_now() - (instant)SWITCH_BURST * SWITCH_COST_MS;
    if (capture->switches_paid_until < floor)
        capture->switches_paid_until = floor;
    if (capture->switches_paid_until >= clock_now())
        return false;
    capture->switches_paid_until += SWITCH_COST_MS;
    return true;
}

static void take(struct capture *capture, enum stream stream, struct bytes text)
{
    if (stream != capture->latest && can_afford_switch(capture)) {
        publish(capture, stream);
        publish(capture, capture->latest);
    }
    capture->latest = stream;
    buffer_append(&capture->text[stream], text.data, text.size);
    if (capture->text[stream].failed) {
        log_line("dropped %zu bytes of output: out of memory", text.size);
        publish(capture, stream);
        buffer_free(&capture->text[stream]);
    }
    if (capture->text[stream].size >= MESSAGE_TEXT)
        publish(capture, stream);
    if (capture->flush_at == NEVER)
        capture->flush_at = clock_now() + FLUSH_DELAY_MS;
}

static size_t unread(const struct capture *capture, enum stream stream)
{
    int size = 0;
    ioctl(capture->read_end[stream], FIONREAD, &size);
    return (size_t)size;
}

static void read_stream(struct capture *capture, enum stream stream, size_t left)
{
    if (left >= SMALL_READ && !capture->is_wide[stream]) {
        fcntl(capture->read_end[stream], F_SETPIPE_SZ, WIDE_PIPE); /* if refused, it is slower */
        capture->is_wide[stream] = true;
    }
    char chunk[64 << 10];
    for (ssize_t size; left > 0; left -= (size_t)size) {
        size = read(capture->read_end[stream], chunk, left < sizeof chunk ? left : sizeof chunk);
        if (size <= 0)
            break;
        take(capture, stream, (struct bytes){chunk, (size_t)size});
    }
}

static void take_from_ring(struct bytes text, void *data)
{
    struct capture *capture = data;
    take(capture, capture->ring_stream, text);
}

/*
 * Reads what is there now and no more, or a fast writer could keep the kernel here for good.
 * Returns how much of it was in the ring.
 */
static size_t read_all(struct capture *capture)
{
    size_t waiting[] = {unread(capture, STREAM_OUT), unread(capture, STREAM_ERR)};
    size_t in_ring = capture->ring ? ring_take(capture->ring, take_from_ring, capture) : 0;
    enum stream first = capture->latest;
    read_stream(capture, first, waiting[first]);
    read_stream(capture, other(first), waiting[other(first)]);
    size_t total = waiting[STREAM_OUT] + waiting[STREAM_ERR];
    if (total > 0 && total < SMALL_READ)
        capture->resting_until = clock_now() + REST_MS;
    return in_ring;
}

void capture_read(struct capture *capture)
{
    read_all(capture);
}

/* Sealed, since a file that shrank would fault the kernel. */
static bool make_ring(struct capture *capture)
{
    int file = memfd_create("afresh-ring", MFD_CLOEXEC | MFD_ALLOW_SEALING);
    void *ring = MAP_FAILED;
    if (file >= 0 && fallocate(file, 0, 0, sizeof(struct ring)) == 0 &&
        fcntl(file, F_ADD_SEALS, F_SEAL_SHRINK) == 0)
        ring = mmap(NULL, sizeof(struct ring), PROT_READ | PROT_WRITE, MAP_SHARED, file, 0);
    if (ring == MAP_FAILED) {
        descriptor_close(&file);
        return false;
    }
    capture->ring = ring;
    capture->ring_file = file;
    return true;
}

static void close_ring(struct capture *capture)
{
    if (capture->ring_due == NEVER)
        return;
    ring_close(capture->ring);
    capture->ring_due = NEVER;
    read_all(capture);
}

int capture_open_ring(struct capture *capture, enum stream stream)
{
    close_ring(capture);
    read_all(capture);
    if (capture->ring || make_ring(capture)) {
        capture->ring_stream = stream;
        capture->ring_due = clock_now() + RING_VISIT_MS;
        ring_open(capture->ring, stream);
    }
    return capture->ring_file;
}

static void visit_ring(struct capture *capture)
{
    if (read_all(capture) > 0)
        capture->ring_due = clock_now() + RING_VISIT_MS;
    else
        close_ring(capture);
}

bool capture_wants_input(const struct capture *capture)
{
    return capture->resting_until == NEVER && !iopub_is_congested(capture->iopub);
}

static void publish_both(struct capture *capture)
{
    publish(capture, other(capture->latest));
    publish(capture, capture->latest);
    capture->flush_at = NEVER;
}

void capture_flush(struct capture *capture)
{
    capture_read(capture);
    publish_both(capture);
}

/* A thread or child may be in the middle of a write. If not, the rest will never come. */
static void end_character(struct capture *capture, enum stream stream)
{
    struct buffer *text = &capture->text[stream];
    struct pollfd rest = {.fd = capture->read_end[stream], .events = POLLIN};
    for (int more = 3; more && text->size && poll(&rest, 1, CHARACTER_WAIT_MS) > 0; more--) {
        read_stream(capture, stream, 1);
        publish(capture, stream);
    }
    if (text->size) {
        buffer_consume(text, text->size);
        take(capture, stream, bytes_of("\uFFFD"));
        publish(capture, stream);
    }
}

void capture_end_cell(struct capture *capture)
{
    capture_flush(capture);
    for (enum stream stream = 0; stream < STREAM_COUNT; stream++) {
        end_character(capture, stream);
        if (capture->is_wide[stream]) /* it is refused while the pipe holds more than that */
            capture->is_wide[stream] =
                fcntl(capture->read_end[stream], F_SETPIPE_SZ, NARROW_PIPE) < 0;
    }
}

void capture_set_parent(struct capture *capture, struct bytes header)
{
    close_ring(capture); /* or a cell's text could overtake the news that it has begun */
    /* What start-up printed has no request of its own, so it goes to the first one. */
    if (capture->parent.size > 0)
        capture_flush(capture);
    buffer_free(&capture->parent);
    buffer_append(&capture->parent, header.data, header.size);
}

struct bytes capture_parent(const struct capture *capture)
{
    return buffer_bytes(&capture->parent);
}

void capture_add(struct capture *capture, enum stream stream, struct bytes text)
{
    capture_read(capture);
    if (text.size > 0)
        take(capture, stream, text);
}

void capture_say(struct capture *capture, const char *line)
{
    capture_add(capture, STREAM_ERR, bytes_of(line));
    publish_both(capture);
}

instant capture_advance(struct capture *capture)
{
    if (is_due(capture->resting_until))
        capture->resting_until = NEVER;
    bool may_visit = !iopub_is_congested(capture->iopub);
    if (may_visit && is_due(capture->ring_due))
        visit_ring(capture);
    instant next = earlier(capture->resting_until, may_visit ? capture->ring_due : NEVER);
    if (capture->parent.size == 0)
        return next;
    if (is_due(capture->flush_at))
        publish_both(capture);
    return earlier(capture->flush_at, next);
}
