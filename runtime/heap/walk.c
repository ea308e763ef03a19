/*
 * The parts of many rows go through three steps together, and each step asks for the memory that
 * the next will read: they are laid on the tray, then hashed, then given rows of their own.
 */
#include "runtime/heap/walk.h"

#include "runtime/heap/arrays.h"
#include "runtime/heap/fetch.h"

enum {
    LONG_TEXT = 256, /* shorter ones are cheaper to copy than to list */
    INHERITED = ROW_USERS | ROW_HELD_BACK,
    CLASS_DICT_CELLS = 12, /* the first Python 3 that has them */
    STAGE = 8,             /* rows, between two steps of fetching one's memory */
};

/* A part that is to have a row. One without a kind begins the parts of another holder. */
struct find {
    PyObject *object;
    const struct kind *kind;
};

/* An address that a row has, without holding what is there. */
struct mention {
    uint64_t id;
    size_t number;
};

struct walk {
    struct tray tray; /* a part without a value begins another row: its key is the number */
    struct reader reader;
    struct census *census;
    struct column mentions;

    struct {
        size_t number;
        uint64_t hash;
        uint32_t flags;
    } hashing;
    struct {
        size_t number;
        size_t start; /* of its edges */
        uint32_t inherited;
    } linking;
};

static void add_mention(struct walk *walk, size_t number, uint32_t flags, uint64_t id)
{
    struct mention mention = {id, number};
    if (!(flags & ROW_HELD_BACK) && !walk->census->is_receiver)
        walk->census->failed |= !column_append(&walk->mentions, &mention, sizeof mention);
}

/* Hashing. */

static void begin_hashing(struct walk *walk, size_t number, uint64_t hash_so_far)
{
    struct row *done = census_row(walk->census, walk->hashing.number);
    done->hash = hash_step(hash_so_far, done->hash);
    walk->hashing.number = number;
    walk->hashing.flags = *census_flags(walk->census, number);
}

/* Returns its token. A text has a row if it is at least as long as the limit. */
__attribute__((always_inline)) static inline uint64_t
hash_one(struct walk *walk, PyObject *object, size_t text_limit, struct find **next)
{
    struct held held = describe_held(&walk->reader, object);
    const struct kind *kind = held.kind;
    bool has_row = !is_leaf(&held);
    if (kind->form <= FORM_FLOAT && token_as_id(held.token))
        add_mention(walk, walk->hashing.number, walk->hashing.flags, token_as_id(held.token));
    if (kind->form == FORM_TEXT) /* a str has its length where bytes have their size */
        has_row = (size_t)((const PyVarObject *)object)->ob_size >= text_limit;
    **next = (struct find){object, kind};
    *next += has_row;
    return held.token;
}

static size_t text_limit_of(uint32_t flags)
{
    return (flags & (ROW_NAMES | ROW_HELD_BACK)) == ROW_NAMES ? 0 : LONG_TEXT;
}

/* Returns the end of the finds. */
static struct find *hash_parts(struct walk *walk, struct find *next)
{
    uint64_t hash = walk->hashing.hash;
    size_t text_limit = text_limit_of(walk->hashing.flags);
    for (size_t i = 0; i < walk->tray.count; i++) {
        struct laid part = walk->tray.parts[i];
        if (part.value) {
            uint64_t key = part.is_named ? name_token(&walk->reader, part.key)
                           : part.key    ? hash_one(walk, part.key, SIZE_MAX, &next)
                                         : 0;
            hash = hash_part(hash, key, hash_one(walk, part.value, text_limit, &next));
        } else {
            begin_hashing(walk, (uintptr_t)part.key, hash);
            hash = 0;
            text_limit = text_limit_of(walk->hashing.flags);
            *next++ = (struct find){part.key, NULL};
        }
    }
    walk->hashing.hash = hash;
    return next;
}

/* Linking. */

static void begin_linking(struct walk *walk, size_t number)
{
    struct census *census = walk->census;
    size_t start = walk->linking.start, end = numbers_in(&census->edges).count;
    census->failed |= end > UINT32_MAX;
    if (end > start + 1) {
        ((uint32_t *)census->edges.data)[start] = (uint32_t)(end - start - 1);
        census_row(census, walk->linking.number)->edges = (uint32_t)start;
        walk->linking.start = end;
        numbers_add(census, &census->edges, 0);
    }
    walk->linking.number = number;
    walk->linking.inherited = *census_flags(census, number) & INHERITED;
}

static void link_finds(struct walk *walk, const struct find *first, const struct find *end)
{
    struct census *census = walk->census;
    for (const struct find *find = first; find != end; find++)
        __builtin_prefetch(address_map_find(&census->numbers, (uintptr_t)find->object));
    for (const struct find *find = first; find != end && !census->failed; find++) {
        if (!find->kind) {
            begin_linking(walk, (uintptr_t)find->object);
            continue;
        }
        uint32_t number = address_map_get(&census->numbers, (uintptr_t)find->object);
        if (!number)
            number = census_add(census, &(struct held){find->object, find->kind, 0},
                                (uint32_t)walk->linking.number, walk->linking.inherited);
        if (!census->is_receiver)
            numbers_add(census, &census->edges, number);
    }
}

static void empty_tray(struct tray *tray)
{
    struct walk *walk = (struct walk *)tray;
    struct find finds[2 * TRAY_SIZE];
    link_finds(walk, finds, hash_parts(walk, finds));
    tray->count = 0;
}

/* Row 0 stands for none, so whatever is written there does no harm. */
static void finish_rows(struct walk *walk)
{
    tray_add(&walk->tray, (struct laid){0});
    empty_tray(&walk->tray);
}

/* Laying out. */

static void note_array(struct census *census, size_t number)
{
    struct row *row = census_row(census, number);
    uint32_t *flags = census_flags(census, number);
    const struct array *array = (const struct array *)row->object;
    enum array_nature nature = array_nature(array);
    if (nature != ARRAY_OTHER)
        *flags |= ROW_PLAIN_ARRAY;
    if (nature == ARRAY_OF_BYTES) {
        struct bulk bulk = {array_memory(array), number};
        *flags |= ROW_BULK;
        census->failed |= !column_append(&census->bulk, &bulk, sizeof bulk);
    }
}

static bool is_a_frameworks(const struct census *census, struct kind *kind)
{
    if (kind->is_recycled)
        return false;
    if (!kind->row)
        kind->row = census_find(census, (uintptr_t)kind->type);
    size_t module = kind->row ? census_row(census, kind->row)->holder : 0;
    return module && *census_flags(census, module) & ROW_FRAMEWORK;
}

/* A later row's object, what a nearer one points to, and the table of the nearest if a class. */
FETCHER void fetch_ahead(const struct census *census, size_t number)
{
    if (number + 3 * STAGE >= census_size(census))
        return;
    const char *far = (const char *)census_row(census, number + 3 * STAGE)->object;
    bool is_class = census_kind(census, number + 3 * STAGE)->form == FORM_CLASS;
    fetch_lines(far - CACHE_LINE / 2, is_class ? CLASS_LINES + 1 : 3);

    PyObject *object = census_row(census, number + 2 * STAGE)->object;
    const struct kind *kind = census_kind(census, number + 2 * STAGE);
    if (kind->form == FORM_CLASS) {
        fetch_lines(class_dict(object, kind), 2);
        fetch_lines(type_name((PyTypeObject *)object), 1);
    } else if (kind->table_word) {
        bool is_dict = kind->table_word == DICT_TABLE_WORD;
        fetch_lines(table_of(object, kind->table_word), is_dict ? dict_lines(object) : 2);
    }

    kind = census_kind(census, number + STAGE);
    PyObject *dict = kind->form == FORM_CLASS
                         ? class_dict(census_row(census, number + STAGE)->object, kind)
                         : NULL;
    if (dict)
        fetch_lines(table_of(dict, DICT_TABLE_WORD), dict_lines(dict));
}

static void read_row(struct walk *walk, size_t number)
{
    struct census *census = walk->census;
    struct row *row = census_row(census, number);
    uint32_t *flags = census_flags(census, number);
    struct kind *kind = census_kind(census, number);
    PyObject *object = row->object;
    fetch_ahead(census, number);
    if (!(*flags & (ROW_USERS | ROW_HELD_BACK)) && is_a_frameworks(census, kind))
        *flags |= ROW_HELD_BACK; /* though another library's module is nearer to it */
    /* They are most of a framework, and hold nothing that is likely to be asked for. */
    if (kind->form == FORM_FUNCTION && *flags & ROW_HELD_BACK && (*flags & ROW_AGE) <= AGE_RECORDED)
        *flags |= ROW_STOP;
    if (*flags & ROW_STOP || census->failed)
        return;
    if (kind->form == FORM_ARRAY)
        note_array(census, number);
    if (kind->form == FORM_WEAK_REFERENCE)
        add_mention(walk, number, *flags, (uintptr_t)weak_target(object));
    tray_add(&walk->tray, (struct laid){.key = (PyObject *)number}); /* the rows may move now */
    uint64_t own = lay_out(&walk->tray, object, kind);
    census_row(census, number)->hash = own;
}

static void read_roots(struct walk *walk, size_t count, uint32_t users)
{
    for (size_t number = 1; number < count; number++)
        if (census_has(walk->census, number, ROW_USERS, users))
            read_row(walk, number);
    finish_rows(walk);
}

/* Returns the number after the last row. */
static size_t read_on_from(struct walk *walk, size_t number)
{
    for (finish_rows(walk); number < census_size(walk->census); finish_rows(walk))
        for (; number < census_size(walk->census); number++)
            read_row(walk, number);
    return number;
}

/* A mention leads nowhere, so only now is it known whether its object has a row. */
static void link_mentions(struct census *census, const struct column *mentions)
{
    for (size_t i = 0; i < mentions->size / sizeof(struct mention); i++) {
        struct mention mention = ((const struct mention *)mentions->data)[i];
        if (census_find_id(census, mention.id)) {
            numbers_add(census, &census->weak, mention.number);
            numbers_add(census, &census->weak, census_find_id(census, mention.id));
        }
    }
}

/*
 * Since Python 3.12, annotations and type parameters may close over their class's own dict. Its
 * entries are the class's, and to patch it as a plain dict would go behind the class's back.
 */
static void stop_at_class_dicts(struct census *census)
{
    ALL (number, census) {
        const struct row *class = census_row(census, number);
        const struct kind *kind = census_kind(census, number);
        if (kind->form != FORM_CLASS || (*census_flags(census, number) & ROW_AGE) > AGE_RECORDED)
            continue;
        size_t dict = census_find(census, (uintptr_t)class_dict(class->object, kind));
        if (dict) {
            *census_flags(census, dict) |= ROW_STOP;
            census_row(census, dict)->edges = 0;
        }
    }
}

void census_walk(struct census *census)
{
    struct walk walk = {
        .tray.empty = empty_tray,
        .reader = {.kinds = &census->kinds, .is_receiver = census->is_receiver},
        .census = census,
        .linking.start = 1,
    };
    numbers_add(census, &census->edges, 0); /* for the rows that hold nothing */
    numbers_add(census, &census->edges, 0); /* and for the next row's count */
    size_t roots_end = census_size(census);
    if (!roots_end || census->failed)
        return;
    read_roots(&walk, roots_end, 0);
    size_t globals_end = census_size(census);
    read_roots(&walk, roots_end, ROW_USERS);
    /* Variables are few, and each will be asked about. census_number rehashes an unpinned list. */
    for (size_t number = globals_end; number < census_size(census); number++)
        census_pin(census, number);
    size_t users_end = read_on_from(&walk, globals_end);
    for (size_t number = roots_end; number < globals_end; number++)
        read_row(&walk, number);
    read_on_from(&walk, users_end);
    if (python_minor_version() >= CLASS_DICT_CELLS)
        stop_at_class_dicts(census);
    link_mentions(census, &walk.mentions);
    column_free(&walk.mentions);
}
