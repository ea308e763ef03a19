#include "protocol/signer.h"

#include <sodium.h>
#include <stdint.h>
#include <stdlib.h>
#include <string.h>

enum { SLOTS = 2 * REPLAY_WINDOW };

/* An open-addressed set. Only verified MACs enter it, so their first bytes are a sound hash. */
struct seen {
    uint64_t slots[SLOTS];
    size_t count;
};

struct signer {
    bool keyed;
    crypto_auth_hmacsha256_state primed;
    struct seen generations[2];
    size_t current;
};

struct signer *signer_new(struct bytes key)
{
    struct signer *signer = sodium_init() < 0 ? NULL : calloc(1, sizeof *signer);
    if (signer && key.size > 0) {
        signer->keyed = true;
        /* The one-shot function would read exactly 32 bytes of key. */
        crypto_auth_hmacsha256_init(&signer->primed, (const unsigned char *)key.data, key.size);
    }
    return signer;
}

void signer_free(struct signer *signer)
{
    if (signer)
        sodium_memzero(&signer->primed, sizeof signer->primed);
    free(signer);
}

/* Writes the signature as text, and returns its first bits, never 0, as a number. */
static uint64_t compute(const struct signer *signer, const struct bytes frames[SIGNED_FRAMES],
                        char text[SIGNATURE_LENGTH + 1])
{
    crypto_auth_hmacsha256_state state = signer->primed;
    for (size_t i = 0; i < SIGNED_FRAMES; i++)
        crypto_auth_hmacsha256_update(&state, (const unsigned char *)frames[i].data,
                                      frames[i].size);
    unsigned char mac[crypto_auth_hmacsha256_BYTES];
    crypto_auth_hmacsha256_final(&state, mac);
    sodium_bin2hex(text, SIGNATURE_LENGTH + 1, mac, sizeof mac);

    uint64_t number;
    memcpy(&number, mac, sizeof number);
    return number | UINT64_C(1) << 63;
}

struct bytes signer_sign(const struct signer *signer, const struct bytes frames[SIGNED_FRAMES],
                         char storage[SIGNATURE_LENGTH + 1])
{
    if (!signer->keyed)
        return bytes_of("");
    compute(signer, frames, storage);
    return (struct bytes){storage, SIGNATURE_LENGTH};
}

static uint64_t *slot_for(struct seen *seen, uint64_t number)
{
    size_t at = number % SLOTS;
    while (seen->slots[at] != 0 && seen->slots[at] != number)
        at = (at + 1) % SLOTS;
    return &seen->slots[at];
}

enum verdict signer_verify(struct signer *signer, const struct bytes frames[SIGNED_FRAMES],
                           struct bytes signature)
{
    if (!signer->keyed)
        return SIGNATURE_VALID;
    if (signature.size != SIGNATURE_LENGTH)
        return SIGNATURE_WRONG;
    char expected[SIGNATURE_LENGTH + 1];
    uint64_t number = compute(signer, frames, expected);
    if (sodium_memcmp(expected, signature.data, SIGNATURE_LENGTH) != 0)
        return SIGNATURE_WRONG;
    if (*slot_for(&signer->generations[0], number) || *slot_for(&signer->generations[1], number))
        return SIGNATURE_REPLAYED;

    struct seen *seen = &signer->generations[signer->current];
    if (seen->count == REPLAY_WINDOW) {
        signer->current ^= 1;
        seen = memset(&signer->generations[signer->current], 0, sizeof *seen);
    }
    *slot_for(seen, number) = number;
    seen->count++;
    return SIGNATURE_VALID;
}
