#include "runtime/os/c_random.h"

#include <stdint.h>
#include <stdlib.h>
#include <string.h>

static char *own_table;

/* Only as libc leaves a table does it write its position there. Returns that table. */
static char *step_aside(void)
{
    static int32_t scratch[2];
    return initstate(1, (char *)scratch, sizeof scratch);
}

void c_random_locate(void)
{
    setstate(own_table = step_aside());
}

struct c_random c_random_read(void)
{
    struct c_random state = {0};
    char *in_use = step_aside();
    memcpy(state.table, own_table, sizeof state.table);
    setstate(in_use);
    memcpy(state.congruential, seed48(state.congruential), sizeof state.congruential);
    seed48(state.congruential);
    return state;
}

void c_random_write(struct c_random state)
{
    char *in_use = step_aside();
    memcpy(own_table, state.table, sizeof state.table);
    setstate(in_use);
    seed48(state.congruential);
}
