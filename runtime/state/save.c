#include "runtime/state/save.h"

#include "runtime/state/folder.h"
#include "runtime/state/load.h"

#include <fcntl.h>
#include <sodium.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

enum { COPY_SIZE = 512 << 10 }; /* it stays in the cache between its checksum and its write */

/* What is left of one piece, in memory. */
struct cursor {
    const struct span *span;
    uint64_t offset; /* from that span's start; it may reach into later ones */
    size_t left;
};

struct names {
    struct file_name *items; /* sorted */
    size_t count;
};

struct saving {
    struct folder folder;
    struct manifest manifest;
    struct cursor *cursors; /* one for each piece */
    struct names earlier;   /* the pieces of the last state */
    time_t sound_before;    /* one of those that was last written before this is as it was saved */
    long sound_before_ns;
    _Atomic uint64_t written;
};

static void skip_finished_spans(struct cursor *cursor)
{
    while (cursor->offset >= cursor->span->size)
        cursor->offset -= cursor->span++->size;
}

static struct bytes take_at_most(struct cursor *cursor, size_t limit)
{
    if (!cursor->left)
        return (struct bytes){0};
    skip_finished_spans(cursor);
    size_t size = cursor->span->size - cursor->offset;
    size = size < cursor->left ? size : cursor->left;
    struct bytes part = {(const char *)(cursor->span->address + cursor->offset),
                         size < limit ? size : limit};
    cursor->offset += part.size;
    cursor->left -= part.size;
    return part;
}

static struct bytes next_in_memory(void *cursor)
{
    return take_at_most(cursor, SIZE_MAX);
}

struct copying {
    struct cursor cursor;
    struct draft draft;
    char *copy;
};

/* By way of a copy, so that the checksum is of what was written even if the memory is changing. */
static struct bytes next_written(void *data)
{
    struct copying *copying = data;
    size_t size = 0;
    while (size < COPY_SIZE && copying->cursor.left && !copying->draft.error) {
        struct bytes part = take_at_most(&copying->cursor, COPY_SIZE - size);
        memcpy(copying->copy + size, part.data, part.size);
        size += part.size;
    }
    draft_write(&copying->draft, (struct bytes){copying->copy, size});
    return (struct bytes){copying->copy, size};
}

static bool is_known_to_be_sound(const struct saving *saving, const struct piece *piece)
{
    struct file_name name = piece_name(piece->digest);
    struct stat facts;
    if (!bsearch(&name, saving->earlier.items, saving->earlier.count, sizeof name,
                 file_name_compare) ||
        fstatat(saving->folder.descriptor, name.text, &facts, 0) != 0)
        return false;
    bool is_older = facts.st_mtim.tv_sec == saving->sound_before
                        ? facts.st_mtim.tv_nsec < saving->sound_before_ns
                        : facts.st_mtim.tv_sec < saving->sound_before;
    return is_older && (uint64_t)facts.st_size == piece->size;
}

static bool proves_sound(const struct saving *saving, const struct piece *piece)
{
    void *room = state_reserve(piece->size);
    if (!room)
        return false;
    enum blob_kind kind = saving->manifest.blobs[piece->blob].kind;
    bool is_sound = piece_load(&saving->folder, piece, kind, room, false, &(struct trouble){0});
    munmap(room, piece->size);
    return is_sound;
}

static bool save_piece(void *data, size_t number, struct trouble *trouble)
{
    struct saving *saving = data;
    struct piece *piece = &saving->manifest.pieces[number];
    enum blob_kind kind = saving->manifest.blobs[piece->blob].kind;
    struct cursor cursor = saving->cursors[number];
    piece->digest = checksum_of_parts(kind, next_in_memory, &cursor);
    if (is_known_to_be_sound(saving, piece) || proves_sound(saving, piece))
        return true;

    struct copying copying = {.cursor = saving->cursors[number], .copy = malloc(COPY_SIZE)};
    if (!copying.copy)
        return trouble_from_errno(trouble, "write", "to its folder");
    copying.draft = draft_begin(&saving->folder, number);
    piece->digest = checksum_of_parts(kind, next_written, &copying);
    free(copying.copy);
    saving->written += piece->size;
    return draft_finish(&copying.draft, piece_name(piece->digest).text, trouble);
}

static bool plan(struct saving *saving, const struct save_order *order, struct trouble *trouble)
{
    struct manifest *manifest = &saving->manifest;
    if (!manifest_begin(manifest, order->piece_size, order->source_count, order->description,
                        trouble))
        return false;
    for (size_t i = 0; i < order->source_count; i++)
        manifest->blobs[i] =
            (struct blob){spans_size(order->sources[i].spans), order->sources[i].kind};
    if (!manifest_cut(manifest, trouble))
        return false;
    if (!(saving->cursors = calloc(manifest->piece_count + 1, sizeof *saving->cursors)))
        return trouble_from_errno(trouble, "list", "its pieces");
    struct cursor cursor = {0};
    for (size_t i = 0; i < manifest->piece_count; i++) {
        const struct piece *piece = &manifest->pieces[i];
        if (!piece->offset || !cursor.span)
            cursor = (struct cursor){.span = order->sources[piece->blob].spans.items};
        skip_finished_spans(&cursor);
        cursor.left = piece->size;
        saving->cursors[i] = cursor;
        cursor.offset += piece->size;
    }
    return true;
}

static bool list_names(struct names *names, const struct manifest *manifest,
                       struct trouble *trouble)
{
    if (!(names->items = calloc(manifest->piece_count + 1, sizeof *names->items)))
        return trouble_from_errno(trouble, "list", "its pieces");
    names->count = manifest->piece_count;
    for (size_t i = 0; i < names->count; i++)
        names->items[i] = piece_name(manifest->pieces[i].digest);
    qsort(names->items, names->count, sizeof *names->items, file_name_compare);
    return true;
}

/* A damaged state may be saved over. One that cannot be read just now, or is newer, may not. */
static bool study_last_state(struct saving *saving, const unsigned char *key,
                             struct trouble *trouble)
{
    struct manifest last = {0};
    struct buffer file = {0};
    struct stat facts;
    bool is_whole = folder_read_manifest(&saving->folder, &last, &file, &facts, trouble);
    if (is_whole && manifest_is_signed(buffer_bytes(&file), key)) {
        saving->sound_before = facts.st_mtim.tv_sec;
        saving->sound_before_ns = facts.st_mtim.tv_nsec;
    }
    bool may_go_on =
        (is_whole || trouble->code == TROUBLE_NO_STATE || trouble->code == TROUBLE_DAMAGED) &&
        list_names(&saving->earlier, &last, trouble);
    manifest_free(&last);
    buffer_free(&file);
    return may_go_on;
}

static bool commit(const struct saving *saving, const unsigned char *key, struct trouble *trouble)
{
    struct buffer file = {0};
    manifest_encode(&saving->manifest, key, &file);
    struct draft draft = draft_begin(&saving->folder, saving->manifest.piece_count);
    if (file.failed)
        draft.error = ENOMEM;
    draft_write(&draft, buffer_bytes(&file));
    buffer_free(&file);
    return draft_finish(&draft, MANIFEST_NAME, trouble);
}

static bool replace_last_state(struct saving *saving, const struct save_order *order,
                               struct trouble *trouble)
{
    struct names now = {0};
    bool is_saved = crew_run(&saving->manifest, save_piece, saving, order->progress, trouble) &&
                    list_names(&now, &saving->manifest, trouble) &&
                    folder_sync(&saving->folder, trouble) && commit(saving, order->key, trouble);
    if (!is_saved)
        folder_sweep(&saving->folder, saving->earlier.items, saving->earlier.count);
    /* Unless the new manifest is known to be on the disk, the last one may yet be needed. */
    else if ((is_saved = folder_sync(&saving->folder, trouble)))
        folder_sweep(&saving->folder, now.items, now.count);
    free(now.items);
    return is_saved;
}

bool state_save(const struct save_order *order, uint64_t *written, struct trouble *trouble)
{
    if (sodium_init() < 0)
        return trouble_set(trouble, EIO, "libsodium could not start");
    struct saving saving = {.folder = {-1, -1}};
    bool is_saved = plan(&saving, order, trouble) &&
                    folder_open_to_save(&saving.folder, order->path, order->progress, trouble) &&
                    study_last_state(&saving, order->key, trouble) &&
                    replace_last_state(&saving, order, trouble);
    *written = saving.written;
    folder_close(&saving.folder);
    manifest_free(&saving.manifest);
    free(saving.cursors);
    free(saving.earlier.items);
    return is_saved;
}
