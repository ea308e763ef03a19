#include "runtime/heap/liveness.h"

#include "runtime/heap/modules.h"

enum sighting { UNSEEN, SEEN_ALIVE, LOOKED_INTO };

struct search {
    struct reader reader;
    struct census *census;
    uint8_t *sightings; /* by row */
    bool pins;
    bool is_in_instance;
};

static bool looks_the_same(const struct census *census, size_t number, PyObject *object,
                           const struct kind *kind)
{
    return census_kind(census, number) == kind &&
           census_has(census, number, ROW_AGE, age_of(object, kind));
}

static void sight(struct search *search, const struct held *held)
{
    struct census *census = search->census;
    uint32_t number = held->object ? census_find(census, (uintptr_t)held->object) : 0;
    if (!number || search->sightings[number] ||
        !looks_the_same(census, number, held->object, held->kind))
        return;
    search->sightings[number] = SEEN_ALIVE;
    if (search->pins)
        census_pin(census, number);
}

static void sight_both(struct reader *reader, const struct held *key, const struct held *value)
{
    struct search *search = (struct search *)reader;
    sight(search, key);
    sight(search, value);
    if (search->is_in_instance && PyDict_CheckExact(value->object)) {
        /* Asking for an instance's dict since then has moved its attributes into that. */
        struct search inner = *search;
        inner.is_in_instance = false;
        read_object(&inner.reader, value->object, value->kind);
    }
}

static bool is_alive(const struct search *search, size_t number)
{
    return search->sightings[number] || *census_flags(search->census, number) & ROW_PINNED;
}

/* Climbs to a row that is known to be alive, and looks into each holder on the way back down. */
static bool seek(struct search *search, size_t number, struct column *path)
{
    struct census *census = search->census;
    path->size = 0;
    size_t at = number;
    for (; !is_alive(search, at) && census_row(census, at)->holder;
         at = census_row(census, at)->holder)
        numbers_add(census, path, census_row(census, at)->holder);
    if (!is_alive(search, at) && census_module_name(census, at)) { /* other roots are pinned */
        PyObject *root = census_row(census, at)->object;
        sight(search, &(struct held){root, kind_of(&census->kinds, root), 0});
    }
    for (size_t holder; !census->failed && (holder = numbers_pop(path));) {
        if (!is_alive(search, holder))
            return false;
        if (search->sightings[holder] != LOOKED_INTO) {
            PyObject *object = census_row(census, holder)->object;
            const struct kind *kind = kind_of(&census->kinds, object);
            search->sightings[holder] = LOOKED_INTO;
            search->is_in_instance = kind->has_managed_dict;
            read_object(&search->reader, object, kind);
        }
    }
    return is_alive(search, number);
}

void census_hold(struct census *census, struct numbers wanted, bool neighbours)
{
    struct column sightings = {0}, path = {0};
    struct search search = {
        {&census->kinds, sight_both, .is_receiver = false}, census, .pins = neighbours};
    EACH (number, wanted) {
        if (!number || *census_flags(census, number) & ROW_PINNED)
            continue;
        if (!search.sightings)
            search.sightings = column_extend(&sightings, census_size(census));
        census->failed |= !search.sightings;
        if (search.sightings && seek(&search, number, &path))
            census_pin(census, number);
    }
    column_free(&sightings);
    column_free(&path);
}

PyObject *census_object(struct census *census, size_t number)
{
    census_hold(census, (struct numbers){&(uint32_t){(uint32_t)number}, 1}, true);
    bool is_there = number && *census_flags(census, number) & ROW_PINNED;
    return is_there ? census_row(census, number)->object : NULL;
}

size_t census_number(struct census *census, PyObject *object)
{
    size_t number = census_find(census, (uintptr_t)object);
    if (!number || *census_flags(census, number) & ROW_PINNED)
        return number;
    const struct kind *kind = kind_of(&census->kinds, object);
    if (!looks_the_same(census, number, object, kind))
        return 0;
    if (!kind->is_recycled || !(*census_flags(census, number) & ROW_TWIN))
        return number;
    /* The hash comes first: to ask its holder would pin all else in that, and copy their pages. */
    struct reader reader = {&census->kinds, .is_receiver = census->is_receiver};
    if (read_object(&reader, object, kind) == census_row(census, number)->hash)
        census_pin(census, number);
    return census_object(census, number) ? number : 0;
}
