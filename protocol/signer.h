/* HMAC-SHA256 over a Jupyter message's four JSON frames, with a memory of what it has accepted. */
#ifndef AFRESH_SIGNER_H
#define AFRESH_SIGNER_H

#include "protocol/bytes.h"

enum {
    SIGNED_FRAMES = 4,
    SIGNATURE_LENGTH = 64,
    REPLAY_WINDOW = 1 << 16, /* at least this many of the latest signatures are remembered */
};

enum verdict { SIGNATURE_VALID, SIGNATURE_WRONG, SIGNATURE_REPLAYED };

struct signer;

/* The key may have any length; an empty one turns signing and checking off. NULL on failure. */
struct signer *signer_new(struct bytes key);
/* Wipes the key. Accepts NULL. */
void signer_free(struct signer *signer);

/* The result is a view of `storage`. */
struct bytes signer_sign(const struct signer *signer, const struct bytes frames[SIGNED_FRAMES],
                         char storage[SIGNATURE_LENGTH + 1]);
enum verdict signer_verify(struct signer *signer, const struct bytes frames[SIGNED_FRAMES],
                           struct bytes signature);

#endif
