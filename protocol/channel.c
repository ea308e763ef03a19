#include "protocol/channel.h"

#include <errno.h>
#include <fcntl.h>
#include <poll.h>
#include <stdlib.h>
#include <string.h>
#include <sys/ioctl.h>
#include <sys/mman.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <unistd.h>

enum {
    INLINE_LIMIT = 32 << 10,
    DESCRIPTOR_LIMIT = 2, /* a large frame's memfd, then the frame's own descriptor */
    SEALS = F_SEAL_SHRINK | F_SEAL_GROW | F_SEAL_WRITE,
};

union control {
    struct cmsghdr aligned;
    char space[CMSG_SPACE(DESCRIPTOR_LIMIT * sizeof(int))];
};

void descriptor_close(int *descriptor)
{
    int error = errno;
    if (*descriptor != NO_DESCRIPTOR)
        close(*descriptor);
    *descriptor = NO_DESCRIPTOR;
    errno = error;
}

bool channel_pair(int ends[2])
{
    return socketpair(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC, 0, ends) == 0;
}

static bool send_datagram(int channel, struct bytes data, const int *descriptors, size_t count,
                          int flags)
{
    union control control = {0};
    struct iovec vector = {(void *)data.data, data.size};
    struct msghdr message = {.msg_iov = &vector, .msg_iovlen = 1};
    if (count > 0) {
        message.msg_control = &control;
        message.msg_controllen = CMSG_SPACE(count * sizeof(int));
        control.aligned.cmsg_level = SOL_SOCKET;
        control.aligned.cmsg_type = SCM_RIGHTS;
        control.aligned.cmsg_len = CMSG_LEN(count * sizeof(int));
        memcpy(CMSG_DATA(&control.aligned), descriptors, count * sizeof(int));
    }
    return sendmsg(channel, &message, flags | MSG_NOSIGNAL) >= 0;
}

static bool write_all(int file, struct bytes data)
{
    for (size_t done = 0; done < data.size;) {
        ssize_t size = write(file, data.data + done, data.size - done);
        if (size < 0)
            return false;
        done += (size_t)size;
    }
    return true;
}

/* Written and not mapped, so that a sender that is short of memory needs no room for a copy. */
static int encode_to_memfd(const struct frame *frame)
{
    char *head = malloc(frame_head_size(frame));
    if (!head)
        return NO_DESCRIPTOR;
    frame_encode_head(frame, head);
    int memfd = memfd_create("afresh-frame", MFD_CLOEXEC | MFD_ALLOW_SEALING);
    bool written = memfd >= 0 && write_all(memfd, (struct bytes){head, frame_head_size(frame)});
    for (size_t i = 0; written && i < frame->part_count; i++)
        written = write_all(memfd, frame->parts[i]);
    if (!written || fcntl(memfd, F_ADD_SEALS, SEALS) != 0)
        descriptor_close(&memfd);
    int error = errno;
    free(head);
    errno = error;
    return memfd;
}

bool channel_send(int channel, const struct frame *frame, int descriptor, int flags)
{
    size_t size = frame_size(frame);
    size_t attached = descriptor == NO_DESCRIPTOR ? 0 : 1;
    if (size == 0) {
        errno = EMSGSIZE;
        return false;
    }
    if (size <= INLINE_LIMIT) {
        char encoded[INLINE_LIMIT];
        frame_encode(frame, encoded);
        return send_datagram(channel, (struct bytes){encoded, size}, &descriptor, attached, flags);
    }
    /* One byte goes in its place, which no frame is as short as: its type, in case it is lost. */
    char type = (char)frame->type;
    int descriptors[] = {encode_to_memfd(frame), descriptor};
    bool sent = descriptors[0] != NO_DESCRIPTOR &&
                send_datagram(channel, (struct bytes){&type, 1}, descriptors, 1 + attached, flags);
    descriptor_close(&descriptors[0]);
    return sent;
}

/* Without the seals, the sender could shrink the file and fault whoever reads the mapping. */
static bool decode_memfd(struct delivery *delivery, int memfd)
{
    struct stat status;
    int seals = fcntl(memfd, F_GET_SEALS);
    if (seals < 0 || (seals & SEALS) != SEALS || fstat(memfd, &status) != 0 ||
        status.st_size > FRAME_SIZE_LIMIT)
        return false;
    size_t size = (size_t)status.st_size;
    void *memory = mmap(NULL, size, PROT_READ, MAP_PRIVATE, memfd, 0);
    if (memory == MAP_FAILED)
        return false;
    delivery->storage = memory;
    delivery->mapped = size;
    return frame_decode(&delivery->frame, (struct bytes){memory, size});
}

static bool decode_inline(struct delivery *delivery, const char *data, size_t size)
{
    delivery->storage = size > 0 ? malloc(size) : NULL;
    return delivery->storage &&
           frame_decode(&delivery->frame,
                        (struct bytes){memcpy(delivery->storage, data, size), size});
}

/* recvmsg gives 0 for an empty datagram as well as for the end. */
static bool has_ended(int channel)
{
    struct pollfd peer = {.fd = channel, .events = POLLRDHUP};
    int unread = 0;
    return poll(&peer, 1, 0) > 0 && (ioctl(channel, FIONREAD, &unread) != 0 || unread == 0);
}

static enum channel_result give_up(struct delivery *delivery, struct bytes datagram, int error)
{
    channel_fail(delivery->descriptor, error, strerror(error));
    delivery_free(delivery);
    delivery->frame.type =
        datagram.size == 1 ? (unsigned char)*datagram.data : frame_peek_type(datagram);
    errno = error;
    return CHANNEL_LOST;
}

enum channel_result channel_receive(int channel, struct delivery *delivery, int flags)
{
    char data[INLINE_LIMIT];
    union control control = {0};
    struct iovec vector = {data, sizeof data};
    struct msghdr message = {.msg_iov = &vector,
                             .msg_iovlen = 1,
                             .msg_control = &control,
                             .msg_controllen = sizeof control};
    ssize_t size = recvmsg(channel, &message, flags | MSG_CMSG_CLOEXEC);
    /* ECONNRESET says that the peer left with frames unread; what it sent is still to come. */
    if (size < 0 && errno == ECONNRESET)
        size = recvmsg(channel, &message, flags | MSG_CMSG_CLOEXEC);
    if (size < 0)
        return errno == EAGAIN || errno == EINTR ? CHANNEL_AGAIN : CHANNEL_CLOSED;
    if (size == 0 && message.msg_controllen == 0 && has_ended(channel))
        return CHANNEL_CLOSED;

    int descriptors[DESCRIPTOR_LIMIT] = {NO_DESCRIPTOR, NO_DESCRIPTOR};
    if (message.msg_controllen > 0 && control.aligned.cmsg_type == SCM_RIGHTS)
        memcpy(descriptors, CMSG_DATA(&control.aligned), control.aligned.cmsg_len - CMSG_LEN(0));
    /* Linux drops the descriptors that it has no number for, as it does those past the limit. */
    bool no_room =
        (message.msg_flags & MSG_CTRUNC) && descriptors[DESCRIPTOR_LIMIT - 1] == NO_DESCRIPTOR;
    bool large = size == 1;
    int own = large ? descriptors[1] : descriptors[0];
    int other = large ? descriptors[0] : descriptors[1]; /* a large frame's memfd, or a stray */
    *delivery = (struct delivery){.descriptor = own};
    errno = 0;
    bool decoded =
        large ? decode_memfd(delivery, other) : decode_inline(delivery, data, (size_t)size);
    descriptor_close(&other);

    if (decoded && !(message.msg_flags & (MSG_TRUNC | MSG_CTRUNC)))
        return CHANNEL_FRAME;
    if (no_room || errno == ENOMEM)
        return give_up(delivery, (struct bytes){data, (size_t)size}, no_room ? EMFILE : ENOMEM);
    delivery_free(delivery);
    return CHANNEL_GARBAGE;
}

bool channel_stays_quiet(int channel, int milliseconds)
{
    return poll(&(struct pollfd){channel, POLLIN, 0}, 1, milliseconds) == 0;
}

bool channel_needs_descriptor(int channel)
{
    char start[2];
    return recv(channel, start, sizeof start, MSG_PEEK | MSG_DONTWAIT) == 1;
}

void channel_answer(int call, int64_t number, struct bytes text)
{
    if (call == NO_DESCRIPTOR)
        return;
    channel_send(call, &(struct frame){FRAME_ANSWER, number, &text, 1}, NO_DESCRIPTOR,
                 MSG_DONTWAIT);
    close(call);
}

void channel_fail(int socket, int error, const char *why)
{
    struct bytes text = bytes_of(why);
    if (socket != NO_DESCRIPTOR)
        channel_send(socket, &(struct frame){FRAME_FAILED, error, &text, 1}, NO_DESCRIPTOR,
                     MSG_DONTWAIT);
}

int delivery_take_descriptor(struct delivery *delivery)
{
    int descriptor = delivery->descriptor;
    delivery->descriptor = NO_DESCRIPTOR;
    return descriptor;
}

void delivery_free(struct delivery *delivery)
{
    frame_free(&delivery->frame);
    descriptor_close(&delivery->descriptor);
    if (delivery->mapped)
        munmap(delivery->storage, delivery->mapped);
    else
        free(delivery->storage);
    delivery->storage = NULL;
    delivery->mapped = 0;
}
