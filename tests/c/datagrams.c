#include "tests/c/datagrams.h"

#include "tests/c/check.h"

#include <fcntl.h>
#include <poll.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/socket.h>
#include <unistd.h>

void send_raw(int channel, struct bytes data, const int *descriptors, size_t count)
{
    union {
        struct cmsghdr header;
        char space[CMSG_SPACE(4 * sizeof(int))];
    } control = {{CMSG_LEN(count * sizeof(int)), SOL_SOCKET, SCM_RIGHTS}};
    struct iovec vector = {(void *)data.data, data.size};
    struct msghdr message = {.msg_iov = &vector, .msg_iovlen = 1};
    if (count > 0) {
        memcpy(CMSG_DATA(&control.header), descriptors, count * sizeof(int));
        message.msg_control = &control;
        message.msg_controllen = CMSG_SPACE(count * sizeof(int));
    }
    CHECK(sendmsg(channel, &message, 0) == (ssize_t)data.size);
}

int memfd_holding(struct bytes contents, bool sealed)
{
    int memfd = memfd_create("test", MFD_ALLOW_SEALING);
    CHECK(write(memfd, contents.data, contents.size) == (ssize_t)contents.size);
    if (sealed)
        CHECK(fcntl(memfd, F_ADD_SEALS, F_SEAL_SHRINK | F_SEAL_GROW | F_SEAL_WRITE) == 0);
    return memfd;
}

uint64_t open_descriptors(void)
{
    struct pollfd all[64];
    for (int i = 0; i < 64; i++)
        all[i] = (struct pollfd){.fd = i};
    CHECK(poll(all, COUNT_OF(all), 0) >= 0);
    uint64_t open = 0;
    for (int i = 0; i < 64; i++)
        open |= (uint64_t)(all[i].revents != POLLNVAL) << i;
    return open;
}
