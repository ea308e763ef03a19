/*
 * Reading a state. Pieces are mapped privately, so a write to a loaded array stays in memory, and a
 * later save may remove them. What is verified is the memory itself, after it has been mapped.
 */
#ifndef AFRESH_STATE_LOAD_H
#define AFRESH_STATE_LOAD_H

#include "runtime/state/folder.h"

enum load_depth {
    LOAD_MANIFEST,  /* no piece is opened */
    LOAD_IF_SIGNED, /* TROUBLE_FOREIGN if it is not */
    LOAD_ANYONES,
};

struct load_order {
    const char *path;
    const unsigned char *key; /* NULL if the user has none */
    enum load_depth depth;
    struct progress progress;
};

struct loaded {
    struct manifest manifest;
    struct buffer file;
    bool is_signed;
    /* A mapping for each blob, unless LOAD_MANIFEST. To take one over, put NULL in its place. */
    char **blobs;
};

/* Free `loaded` whether or not this succeeds. */
bool state_load(const struct load_order *order, struct loaded *loaded, struct trouble *trouble);
void loaded_free(struct loaded *loaded);

/* Room for pieces, to be freed with munmap. NULL if there is none. */
void *state_reserve(size_t size);

/* Puts a piece at `place`, which is on a page of such room, and verifies it. */
bool piece_load(const struct folder *folder, const struct piece *piece, enum blob_kind kind,
                char *place, bool may_map, struct trouble *trouble);

#endif
