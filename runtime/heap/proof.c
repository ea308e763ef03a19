#include "runtime/heap/proof.h"

#include "runtime/heap/liveness.h"
#include "runtime/heap/record.h"

enum {
    /* No list or dict at a reused address holds this many of the same objects by chance. */
    TELLING_EDGES = 32,
    AWAITED_PLACE = 1, /* stands for an address that the receiver is yet to have */
    NO_PLACE = 2,      /* and this, in what Python gives, for one that it will not have */
};

size_t proof_tally(struct census *census, size_t first, struct tally *tallies, size_t room)
{
    size_t count = 0;
    for (size_t number = first; number < first + room && number < census_size(census); number++) {
        struct row *row = census_row(census, number);
        uint32_t *flags = census_flags(census, number);
        if (!number || (*flags & ROW_AGE) != AGE_HOST)
            continue;
        *flags |= ROW_TWIN;
        if (!(*flags & ROW_FIXTURE))
            tallies[count++] = (struct tally){(uintptr_t)row->object, row->hash};
    }
    return count;
}

struct testimony {
    struct reader reader;
    struct census *census;
    struct column *out;
};

static void add_part(struct reader *reader, const struct held *key, const struct held *value)
{
    struct testimony *testimony = (struct testimony *)reader;
    add_word(testimony->census, testimony->out, key->token);
    add_word(testimony->census, testimony->out, value->token);
}

/* For each address: the number of its parts, and then those. */
void proof_testify(struct census *census, const uint64_t *addresses, size_t count,
                   struct column *out)
{
    struct column asked = {0};
    for (size_t i = 0; i < count; i++)
        numbers_add(census, &asked, census_find(census, addresses[i]));
    census_hold(census, numbers_in(&asked), false);
    struct testimony testimony = {{&census->kinds, add_part, .is_receiver = true}, census, out};
    EACH (number, numbers_in(&asked)) {
        size_t start = out->size;
        add_word(census, out, 0);
        if (census->failed || !number || !(*census_flags(census, number) & ROW_PINNED))
            continue;
        read_object(&testimony.reader, census_row(census, number)->object,
                    census_kind(census, number));
        *(uint64_t *)(out->data + start) = (out->size - start) / sizeof(struct part);
    }
    column_free(&asked);
}

void proof_match(struct census *census, struct evidence *evidence, const struct tally *tallies,
                 size_t count)
{
    size_t number = 0;
    for (size_t i = 0; i < count; i++) {
        /* Both have met their objects in much the same order. */
        uint64_t address = tallies[i].address;
        if (++number >= census_size(census) ||
            (uintptr_t)census_row(census, number)->object != address)
            number = census_find(census, address);
        struct row *row = census_row(census, number);
        uint32_t *flags = census_flags(census, number);
        if (number && census_has(census, number, ROW_AGE | ROW_FIXTURE, AGE_HOST)) {
            bool differs = row->hash != tallies[i].hash && !(*flags & ROW_STOP);
            *flags |= ROW_MATCHED | (differs ? ROW_CHANGED : 0U);
            if (differs)
                numbers_add(census, &evidence->asked, number);
        } else if (!(number && *flags & ROW_FIXTURE)) {
            add_word(census, &evidence->unmatched, address);
        }
    }
}

static int by_number(const void *first, const void *second)
{
    uint32_t a = *(const uint32_t *)first, b = *(const uint32_t *)second;
    return (a > b) - (a < b);
}

void proof_summon(struct census *census, struct evidence *evidence, struct column *out)
{
    struct numbers asked = numbers_in(&evidence->asked);
    if (asked.count)
        qsort(evidence->asked.data, asked.count, sizeof *asked.items, by_number);
    EACH (number, asked)
        add_word(census, out, (uintptr_t)census_row(census, number)->object);
}

void proof_outlived(struct census *census, const struct evidence *evidence, struct column *out)
{
    census->failed |= !column_append(out, evidence->unmatched.data, evidence->unmatched.size);
    ALL (number, census)
        if (*census_flags(census, number) & ROW_MATCHED &&
            !census_has(census, number, ROW_TWIN | ROW_LATE, ROW_TWIN))
            add_word(census, out, (uintptr_t)census_row(census, number)->object);
}

bool proof_hear(struct census *census, struct evidence *evidence, const uint64_t *testimony,
                size_t words)
{
    size_t at = 0;
    for (size_t i = 0; i < numbers_in(&evidence->asked).count && !census->failed; i++) {
        if (at == words || testimony[at] > (words - at - 1) / 2)
            return false;
        size_t size = testimony[at] * sizeof(struct part);
        add_word(census, &evidence->starts, evidence->parts.size / sizeof(struct part));
        census->failed |= !column_append(&evidence->parts, &testimony[at + 1], size);
        at += 1 + size / sizeof *testimony;
    }
    add_word(census, &evidence->starts, evidence->parts.size / sizeof(struct part));
    return true;
}

struct parts proof_parts_before(const struct census *census, const struct evidence *evidence,
                                size_t number)
{
    const struct row *row = census_row(census, number);
    uint32_t flags = *census_flags(census, number);
    if (flags & ROW_LATE) {
        uint32_t recorded = record_find((uintptr_t)row->object);
        return recorded ? record_parts(recorded) : (struct parts){0};
    }
    struct numbers asked = numbers_in(&evidence->asked);
    const uint32_t *found =
        bsearch(&(uint32_t){(uint32_t)number}, asked.items, asked.count, sizeof *found, by_number);
    if (!found || !evidence->parts.data)
        return (struct parts){0};
    const uint64_t *start = (const uint64_t *)evidence->starts.data + (found - asked.items);
    return (struct parts){(const struct part *)evidence->parts.data + *start, start[1] - start[0]};
}

static uint64_t place_at(const struct evidence *evidence, size_t recorded)
{
    bool is_listed = recorded && recorded < evidence->places.size / sizeof(uint64_t);
    return is_listed ? ((const uint64_t *)evidence->places.data)[recorded] : 0;
}

uint64_t proof_place(const struct evidence *evidence, uintptr_t address)
{
    uint64_t place = place_at(evidence, record_find(address));
    return place == AWAITED_PLACE ? 0 : place;
}

/* The receiver will have whatever has a name in a module that is marked as awaited. */
static void expect_last_imports(const struct census *census, const struct evidence *evidence)
{
    uint64_t *places = (uint64_t *)evidence->places.data;
    struct steps names = record_names();
    for (size_t i = 1; i < names.count && i < evidence->places.size / sizeof *places; i++) {
        struct step step = names.items[i];
        size_t root = step.holder ? 0 : census_find(census, record_address(i));
        bool is_awaited = step.holder ? places[step.holder] == AWAITED_PLACE
                                      : root && *census_flags(census, root) & ROW_AWAITED;
        if (places[i] == NO_PLACE)
            places[i] = 0;
        else if (is_awaited && step.label && !places[i])
            places[i] = AWAITED_PLACE;
    }
}

/* The user's objects may lead into a library, and what they reach there is still that library's. */
static bool is_held_back(const struct census *census, size_t recorded)
{
    struct steps names = record_names();
    while (names.items[recorded].holder)
        recorded = names.items[recorded].holder;
    size_t root = census_find(census, record_address(recorded));
    return root && *census_flags(census, root) & ROW_HELD_BACK;
}

/* One of the two rounds of proof: first against the host, then against the record. */
struct round {
    struct census *census;
    const struct evidence *evidence;
    bool is_late;
    size_t reached;        /* rows vouch for what they hold in order, which memory likes */
    struct column waiting; /* proved only after their turn, and yet to vouch */
    struct column doubted; /* unchanged by their hashes, but could not vouch for every part */
};

/* Whether all but its identity is established. */
static bool is_candidate(const struct round *round, size_t number)
{
    const struct row *row = census_row(round->census, number);
    uint32_t flags = *census_flags(round->census, number);
    if (flags & (ROW_OLD | ROW_FIXTURE) || (flags & ROW_AGE) > AGE_RECORDED)
        return false;
    if (round->is_late)
        return record_find((uintptr_t)row->object);
    if (!(flags & ROW_MATCHED))
        return false;
    /* A static object that both have loaded since may even have the same address in both. */
    const struct kind *kind = census_kind(round->census, number);
    bool may_be_static = round->evidence->places.size && !kind->is_recycled;
    uint64_t place = may_be_static ? proof_place(round->evidence, (uintptr_t)row->object) : 0;
    if (!place)
        return true;
    return place == (uintptr_t)row->object && !(kind->form == FORM_CLASS && flags & ROW_CHANGED);
}

static void prove(struct round *round, size_t number)
{
    struct row *row = census_row(round->census, number);
    uint32_t *flags = census_flags(round->census, number);
    *flags &= ~(uint32_t)ROW_AWAITED;
    if (round->is_late) {
        uint32_t recorded = record_find((uintptr_t)row->object);
        uint64_t place = place_at(round->evidence, recorded);
        bool differs = row->hash != record_hash(recorded) && !(*flags & ROW_STOP);
        if (*flags & ROW_USERS && is_held_back(round->census, recorded))
            *flags |= ROW_HELD_BACK;
        *flags &= ~(uint32_t)(ROW_USERS | ROW_CHANGED);
        *flags |= ROW_OLD | ROW_LATE | (place ? ROW_TWIN : 0U) | (differs ? ROW_CHANGED : 0U) |
                  (place == AWAITED_PLACE ? ROW_AWAITED : 0U);
    } else {
        *flags |= ROW_OLD | ROW_TWIN;
    }
    if (number < round->reached && row->edges)
        numbers_add(round->census, &round->waiting, number);
}

static void set_marks(struct census *census, size_t number, bool on)
{
    EACH (held, census_edges(census, number)) {
        struct row *row = census_row(census, held);
        uint32_t *flags = census_flags(census, held);
        *flags = on ? *flags | ROW_MARKED : *flags & ~(uint32_t)ROW_MARKED;
        /* Asking for an instance's dict has made one, and moved the attributes into it. */
        bool may_be_its_dict = census_kind(census, number)->has_managed_dict &&
                               census_kind(census, held)->type == &PyDict_Type &&
                               row->holder == number;
        if (may_be_its_dict)
            set_marks(census, held, on);
    }
}

static void prove_if_marked(struct round *round, uint64_t address)
{
    size_t number = census_find(round->census, address);
    if (number && *census_flags(round->census, number) & ROW_MARKED && is_candidate(round, number))
        prove(round, number);
}

static void vouch_for_all_parts(struct round *round, size_t number)
{
    bool is_doubted = false;
    EACH (held, census_edges(round->census, number)) {
        if (*census_flags(round->census, held) & ROW_OLD)
            continue;
        if (is_candidate(round, held))
            prove(round, held);
        else
            is_doubted = true;
    }
    if (is_doubted)
        numbers_add(round->census, &round->doubted, number);
}

static void vouch_for_parts(struct round *round, size_t number)
{
    struct census *census = round->census;
    if (!(*census_flags(census, number) & ROW_CHANGED)) {
        vouch_for_all_parts(round, number);
        return;
    }
    struct parts before = proof_parts_before(census, round->evidence, number);
    set_marks(census, number, true);
    for (size_t i = 0; i < before.count; i++) {
        if (!round->is_late && token_is_receivers(before.items[i].key))
            continue; /* both may have made something there, each at the same address */
        prove_if_marked(round, before.items[i].key);
        prove_if_marked(round, before.items[i].value);
    }
    set_marks(census, number, false);
}

static bool proves_itself(const struct round *round, size_t number)
{
    const struct census *census = round->census;
    if (!census_kind(census, number)->is_recycled)
        return true;
    if (round->is_late) /* the record keeps its roots alive */
        return !census_row(census, number)->holder;
    return !(*census_flags(census, number) & ROW_CHANGED) &&
           census_edges(census, number).count >= TELLING_EDGES;
}

static void hold_round(struct round *round)
{
    struct census *census = round->census;
    uint32_t proved_now = ROW_OLD | (round->is_late ? ROW_LATE : 0U);
    ALL (number, census) {
        round->reached = number;
        if (!(*census_flags(census, number) & ROW_OLD) && proves_itself(round, number) &&
            is_candidate(round, number))
            prove(round, number);
        if (census_has(census, number, ROW_OLD | ROW_LATE, proved_now))
            vouch_for_parts(round, number);
        for (size_t proved; (proved = numbers_pop(&round->waiting));)
            vouch_for_parts(round, proved);
    }
    column_free(&round->waiting);
}

static void settle_the_rest(struct census *census)
{
    ALL (number, census) {
        uint32_t *flags = census_flags(census, number);
        if (*flags & ROW_OLD)
            continue;
        *flags &= ~(uint32_t)(ROW_CHANGED | ROW_AWAITED);
        bool is_aged = (*flags & ROW_AGE) <= AGE_RECORDED;
        if (*flags & ROW_STOP || (is_aged && !census_kind(census, number)->is_recycled))
            *flags |= ROW_OLD;
    }
}

/* An equal hash says only that the same addresses are held. */
static void find_newcomers(struct census *census, struct numbers doubted)
{
    EACH (number, doubted) {
        if (!census_has(census, number, ROW_TWIN | ROW_CHANGED, ROW_TWIN))
            continue;
        EACH (held, census_edges(census, number))
            if (!(*census_flags(census, held) & ROW_OLD))
                *census_flags(census, number) |= ROW_CHANGED;
    }
}

void proof_conclude(struct census *census, const struct evidence *evidence,
                    const uint64_t *variables, size_t count)
{
    expect_last_imports(census, evidence);
    struct round round = {.census = census, .evidence = evidence};
    for (size_t i = 0; i < count; i++) {
        size_t number = census_find(census, variables[i]);
        if (number && is_candidate(&round, number))
            prove(&round, number);
    }
    hold_round(&round);
    round.is_late = true;
    if (record_names().count)
        hold_round(&round);
    settle_the_rest(census);
    find_newcomers(census, numbers_in(&round.doubted));
    column_free(&round.doubted);
}

void evidence_free(struct evidence *evidence)
{
    column_free(&evidence->unmatched);
    column_free(&evidence->asked);
    column_free(&evidence->starts);
    column_free(&evidence->parts);
    column_free(&evidence->places);
}
