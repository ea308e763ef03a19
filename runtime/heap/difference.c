#include "runtime/heap/difference.h"

#include "runtime/heap/liveness.h"

int difference_traits(struct difference *difference, struct kind *kind)
{
    if (kind->traits == TRAITS_UNKNOWN && difference->classify && !PyErr_Occurred()) {
        PyObject *answer = PyObject_CallFunctionObjArgs(difference->classify, kind->type, NULL);
        kind->traits = answer ? (int)PyLong_AsLong(answer) : TRAITS_UNKNOWN;
        Py_XDECREF(answer);
    }
    return kind->traits == TRAITS_UNKNOWN ? 0 : kind->traits;
}

static int traits_at(struct difference *difference, size_t number)
{
    return difference_traits(difference, census_kind(&difference->census, number));
}

/* Nothing is passed up to a twin that is held back, so its edges need not be turned round. */
static bool hears_from_parts(const struct census *census, size_t number)
{
    return !census_has(census, number, ROW_TWIN | ROW_HELD_BACK, ROW_TWIN | ROW_HELD_BACK);
}

static void list_holders(struct difference *difference)
{
    struct census *census = &difference->census;
    size_t size = census_size(census), total = 0;
    uint32_t *starts = column_extend(&difference->holder_starts, (size + 1) * sizeof *starts);
    uint32_t *holders = column_extend(&difference->holders, census->edges.size + sizeof *holders);
    if (!starts || !holders) {
        census->failed = true;
        return;
    }
    ALL (number, census)
        if (hears_from_parts(census, number))
            EACH (held, census_edges(census, number))
                starts[held]++;
    for (size_t number = 0; number <= size; number++)
        starts[number] = (uint32_t)(total += starts[number]);
    ALL (number, census)
        if (hears_from_parts(census, number))
            EACH (held, census_edges(census, number))
                holders[--starts[held]] = (uint32_t)number;
}

static struct numbers holders_of(const struct difference *difference, size_t number)
{
    const uint32_t *starts = numbers_in(&difference->holder_starts).items;
    if (difference->census.failed || !difference->holder_starts.size)
        return numbers_in(&(struct column){0});
    return (struct numbers){numbers_in(&difference->holders).items + starts[number],
                            starts[number + 1] - starts[number]};
}

/* A pickler goes into whatever is new, and into the user's twins. Only those hide changes. */
static uint32_t flags_for_holder(uint32_t holders, uint32_t flags)
{
    if (holders & ROW_TWIN)
        return holders & ROW_USERS ? flags : 0;
    return flags & ROW_NEEDY;
}

static void spread_from(struct difference *difference, struct column *waiting)
{
    struct census *census = &difference->census;
    for (size_t number; (number = numbers_pop(waiting));) {
        uint32_t flags = *census_flags(census, number) & (ROW_LEADS | ROW_NEEDY);
        EACH (holder, holders_of(difference, number)) {
            uint32_t *own = census_flags(census, holder);
            if (flags_for_holder(*own, flags) & ~*own) {
                *own |= flags_for_holder(*own, flags);
                numbers_add(census, waiting, holder);
            }
        }
    }
    column_free(waiting);
}

void difference_spread(struct difference *difference, size_t number, uint32_t flags)
{
    struct column waiting = {0};
    *census_flags(&difference->census, number) |= flags;
    numbers_add(&difference->census, &waiting, number);
    spread_from(difference, &waiting);
}

static void demote(struct census *census, size_t number, struct column *replaced)
{
    uint32_t *flags = census_flags(census, number);
    *flags &= ~(uint32_t)(ROW_OLD | ROW_TWIN | ROW_CHANGED | ROW_SEALED | ROW_AWAITED | ROW_SOUND);
    *flags |= ROW_NEEDY | ROW_MARKED;
    numbers_add(census, replaced, number);
}

/* For a row that holds or mentions one that is replaced. */
static void tell(struct difference *difference, size_t number, struct column *replaced,
                 struct column *touched)
{
    struct census *census = &difference->census;
    uint32_t *flags = census_flags(census, number);
    if (!(*flags & ROW_TWIN) || !hears_from_parts(census, number))
        return;
    if (*flags & ROW_SEALED || !(traits_at(difference, number) & TRAIT_PATCHABLE)) {
        demote(census, number, replaced);
    } else if (!(*flags & ROW_CHANGED)) {
        *flags |= ROW_CHANGED | (*flags & ROW_USERS ? ROW_LEADS : 0U);
        numbers_add(census, touched, number);
    }
}

/* Works through rows that `demote` has listed. */
static void replace_all(struct difference *difference, struct column *replaced)
{
    struct census *census = &difference->census;
    struct numbers weak = numbers_in(&census->weak);
    struct column touched = {0};
    while (replaced->size) {
        for (size_t number; (number = numbers_pop(replaced));) {
            numbers_add(census, &touched, number);
            EACH (holder, holders_of(difference, number))
                tell(difference, holder, replaced, &touched);
        }
        for (size_t i = 0; i + 1 < weak.count; i += 2)
            if (*census_flags(census, weak.items[i + 1]) & ROW_MARKED)
                tell(difference, weak.items[i], replaced, &touched);
    }
    EACH (number, numbers_in(&touched))
        *census_flags(census, number) &= ~(uint32_t)ROW_MARKED;
    column_free(replaced);
    spread_from(difference, &touched);
}

void difference_replace(struct difference *difference, struct numbers numbers)
{
    struct column replaced = {0};
    EACH (number, numbers)
        if (number && census_has(&difference->census, number, ROW_TWIN | ROW_FIXTURE, ROW_TWIN))
            demote(&difference->census, number, &replaced);
    replace_all(difference, &replaced);
}

/* Returns whether it is still to be patched. */
static bool judge_change(struct difference *difference, size_t number, struct column *replaced)
{
    struct census *census = &difference->census;
    uint32_t *flags = census_flags(census, number);
    bool may_be_another = census_kind(census, number)->type == &PyTuple_Type;
    if (*flags & ROW_HELD_BACK && !may_be_another)
        return true;
    int traits = traits_at(difference, number);
    if (traits & TRAIT_ATOM)
        *flags &= ~(uint32_t)ROW_CHANGED;
    else if (traits & TRAIT_IMMUTABLE)
        demote(census, number, replaced);
    return *flags & ROW_CHANGED;
}

static bool is_needy(struct difference *difference, size_t number)
{
    uint32_t flags = *census_flags(&difference->census, number);
    if (flags & (ROW_TWIN | ROW_STOP))
        return flags & ROW_AWAITED;
    if (flags & ROW_PLAIN_ARRAY)
        return false;
    return !(flags & ROW_USERS) || !(traits_at(difference, number) & TRAIT_PLAIN);
}

void difference_settle(struct difference *difference)
{
    struct census *census = &difference->census;
    struct column changed = {0}, replaced = {0}, waiting = {0};
    list_holders(difference);
    ALL (number, census)
        if (census_has(census, number, ROW_TWIN | ROW_CHANGED, ROW_TWIN | ROW_CHANGED))
            numbers_add(census, &changed, number);
    census_hold(census, numbers_in(&changed), false);
    EACH (number, numbers_in(&changed)) {
        if (judge_change(difference, number, &replaced) &&
            *census_flags(census, number) & ROW_USERS) {
            *census_flags(census, number) |= ROW_LEADS;
            numbers_add(census, &waiting, number);
        }
    }
    replace_all(difference, &replaced);
    ALL (number, census) {
        if (is_needy(difference, number)) {
            *census_flags(census, number) |= ROW_NEEDY;
            numbers_add(census, &waiting, number);
        }
    }
    spread_from(difference, &waiting);
    column_free(&changed);
}

static bool is_examinee(struct difference *difference, size_t number)
{
    uint32_t flags = *census_flags(&difference->census, number);
    if ((flags & (ROW_TWIN | ROW_STOP | ROW_HELD_BACK)) != ROW_TWIN)
        return false;
    if (!(flags & ROW_CHANGED) && (flags & ROW_PLAIN_ARRAY || !(flags & ROW_USERS)))
        return false;
    int traits = traits_at(difference, number);
    return !(traits & (TRAIT_PATCHABLE | TRAIT_IMMUTABLE | TRAIT_ATOM)) ||
           (traits & TRAIT_ADAPTED && flags & ROW_USERS);
}

void difference_examinees(struct difference *difference, struct column *out)
{
    ALL (number, &difference->census)
        if (is_examinee(difference, number))
            numbers_add(&difference->census, out, number);
}

void difference_borrowed(struct difference *difference, struct column *out)
{
    struct census *census = &difference->census;
    ALL (number, census) {
        if (!census_has(census, number, ROW_TWIN | ROW_LEADS, ROW_TWIN | ROW_LEADS))
            continue;
        EACH (holder, holders_of(difference, number)) {
            if (census_has(census, holder, ROW_TWIN | ROW_USERS, ROW_TWIN)) {
                numbers_add(census, out, holder);
                numbers_add(census, out, number);
            }
        }
    }
}

void difference_free(struct difference *difference)
{
    evidence_free(&difference->evidence);
    column_free(&difference->holders);
    column_free(&difference->holder_starts);
    census_free(&difference->census);
    Py_CLEAR(difference->classify);
}
