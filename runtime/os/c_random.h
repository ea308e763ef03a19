/* The state of libc's own generators: that of rand() and random(), and that of drand48(). */
#ifndef AFRESH_OS_C_RANDOM_H
#define AFRESH_OS_C_RANDOM_H

struct c_random {
    char table[128]; /* libc's own, and not one that the program has given to initstate() */
    unsigned short congruential[3];
};

/* Call once, before any program can have changed tables. */
void c_random_locate(void);
struct c_random c_random_read(void);
void c_random_write(struct c_random state);

#endif
