/*
 * Which of the sender's objects the receiver has, and which of those have changed.
 *
 * An address is not an identity. For most types, an object's age proves it to be the host's, or
 * the one in the record of imports. But Python reuses lists, dicts and tuples without telling its
 * allocator, so one of those is proved only by a holder that is proved itself, and held that
 * address then as it does now.
 */
#ifndef AFRESH_HEAP_PROOF_H
#define AFRESH_HEAP_PROOF_H

#include "runtime/heap/census.h"

/* One of the receiver's rows. */
struct tally {
    uint64_t address;
    uint64_t hash;
};

/* Zero-initialised is empty. */
struct evidence {
    struct column unmatched; /* addresses that the receiver has, and this census has not */
    struct column asked;     /* rows whose hashes differ, in order */
    struct column starts;    /* for each of those, and one more: where its parts begin */
    struct column parts;     /* as the receiver has them */
    struct column places;    /* for each row of the record: the receiver's address, or 0 */
};

/* The receiver's side. */

/* Tallies the host's objects in `room` rows, which count as twins from here on. Returns how many.
 */
size_t proof_tally(struct census *census, size_t first, struct tally *tallies, size_t room);
void proof_testify(struct census *census, const uint64_t *addresses, size_t count,
                   struct column *out);

/* The sender's side. Where there is an `out`, addresses are appended to it. */

void proof_match(struct census *census, struct evidence *evidence, const struct tally *tallies,
                 size_t count);

/* Once all tallies are matched: what the receiver is to testify about. */
void proof_summon(struct census *census, struct evidence *evidence, struct column *out);

/* False if it is not an answer to what was asked. */
bool proof_hear(struct census *census, struct evidence *evidence, const uint64_t *testimony,
                size_t words);

/* Sets the flags. `variables` are the addresses that the receiver's own are bound to. */
void proof_conclude(struct census *census, const struct evidence *evidence,
                    const uint64_t *variables, size_t count);

/* The receiver's objects that have no twin here. */
void proof_outlived(struct census *census, const struct evidence *evidence, struct column *out);

/* What a changed row held before. */
struct parts proof_parts_before(const struct census *census, const struct evidence *evidence,
                                size_t number);

/* Where the receiver has what the record has at this address. 0 if it is not known to. */
uint64_t proof_place(const struct evidence *evidence, uintptr_t address);

void evidence_free(struct evidence *evidence);

#endif
