/* Writing to a channel without channel_send, as a confused worker might. */
#ifndef AFRESH_TESTS_DATAGRAMS_H
#define AFRESH_TESTS_DATAGRAMS_H

#include "protocol/bytes.h"

#include <stdint.h>

/* Takes up to four descriptors. The caller keeps them. */
void send_raw(int channel, struct bytes data, const int *descriptors, size_t count);
int memfd_holding(struct bytes contents, bool sealed);
/* One bit for each of the first 64 descriptors. */
uint64_t open_descriptors(void);

#endif
