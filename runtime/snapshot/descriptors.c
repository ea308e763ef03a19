#include "runtime/snapshot/descriptors.h"

#include "protocol/channel.h"
#include "protocol/procfs.h"
#include "runtime/memory/dirty_pages.h"
#include "runtime/os/vendor.h"
#include "runtime/snapshot/numbers.h"

#include <fcntl.h>
#include <limits.h>
#include <stdio.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <sys/sysmacros.h>
#include <unistd.h>

enum { MEMORY_DEVICES = 1 }; /* the major number of /dev/null, /dev/zero and /dev/urandom */

/* By inode, so that duplicates count too, and a file that replaces stdout does not. */
static struct {
    struct stat files[DESCRIPTOR_SET_LIMIT];
    size_t count;
    bool has_kernel;
} inherited;

/*
 * Each worker has another channel, and an epoll set shares its inode with every eventfd. In any
 * other program, the numbers are the user's.
 */
static bool is_known_by_number(int descriptor)
{
    return inherited.has_kernel &&
           (descriptor == INHERITED_CHANNEL || descriptor == INHERITED_OUTPUT_WATCH);
}

static void adopt(int descriptor, void *unused)
{
    (void)unused;
    if (descriptor > STDERR_FILENO)
        fcntl(descriptor, F_SETFD, FD_CLOEXEC);
    if (!is_known_by_number(descriptor) && inherited.count < COUNT_OF(inherited.files) &&
        fstat(descriptor, &inherited.files[inherited.count]) == 0)
        inherited.count++;
}

void descriptors_adopt_inherited(bool has_kernel)
{
    inherited.has_kernel = has_kernel;
    procfs_each_descriptor(adopt, NULL);
}

enum descriptor_kind descriptor_kind(int descriptor, const struct descriptor_set *own)
{
    for (size_t i = 0; i < own->count; i++)
        if (own->numbers[i] == descriptor)
            return DESCRIPTOR_OWN;
    struct stat file;
    int flags = fcntl(descriptor, F_GETFL);
    if (is_known_by_number(descriptor) || descriptor == dirty_pages_descriptor() || flags < 0 ||
        (flags & O_PATH) || fstat(descriptor, &file) != 0)
        return DESCRIPTOR_SHARED;
    for (size_t i = 0; i < inherited.count; i++)
        if (inherited.files[i].st_ino == file.st_ino && inherited.files[i].st_dev == file.st_dev)
            return DESCRIPTOR_SHARED;
    if (S_ISCHR(file.st_mode) && major(file.st_rdev) == MEMORY_DEVICES)
        return DESCRIPTOR_SHARED;
    if (!S_ISREG(file.st_mode) && !S_ISDIR(file.st_mode))
        return DESCRIPTOR_LIVE;

    char target[PATH_MAX];
    descriptor_target(descriptor, target, sizeof target);
    if (target[0] != '/') /* an eventfd or the like */
        return DESCRIPTOR_LIVE;
    if ((flags & O_ACCMODE) == O_RDONLY)
        return DESCRIPTOR_READER;
    if ((flags & O_ACCMODE) == O_WRONLY && (flags & O_APPEND))
        return DESCRIPTOR_LOG;
    if (numbers_is_bare(descriptor)) /* each carry brings it again, so no copy needs it */
        return DESCRIPTOR_OWN;
    return DESCRIPTOR_LIVE;
}

bool descriptor_is_written_file(int descriptor)
{
    enum descriptor_kind kind = descriptor_kind(descriptor, &(struct descriptor_set){0});
    struct stat file;
    return (kind == DESCRIPTOR_LOG || kind == DESCRIPTOR_LIVE) && fstat(descriptor, &file) == 0 &&
           S_ISREG(file.st_mode);
}

struct link {
    char path[32];
};

static struct link link_to(int descriptor)
{
    struct link link;
    snprintf(link.path, sizeof link.path, "/proc/self/fd/%d", descriptor);
    return link;
}

void descriptor_target(int descriptor, char *target, size_t capacity)
{
    ssize_t size = readlink(link_to(descriptor).path, target, capacity - 1);
    target[size > 0 ? size : 0] = '\0';
}

static int reopen(int descriptor)
{
    int flags = fcntl(descriptor, F_GETFL) & (O_ACCMODE | O_APPEND | O_NONBLOCK | O_DIRECT);
    int again = open(link_to(descriptor).path, flags | O_CLOEXEC);
    if (again >= 0)
        lseek(again, lseek(descriptor, 0, SEEK_CUR), SEEK_SET);
    return again;
}

/* Takes `private`, and puts it in the descriptor's place; or `otherwise`, if there is none. */
static void replace(int descriptor, int private, int otherwise)
{
    int flags = (fcntl(descriptor, F_GETFD) & FD_CLOEXEC) ? O_CLOEXEC : 0;
    dup3(private >= 0 ? private : otherwise, descriptor, flags);
    descriptor_close(&private);
}

static bool holds_lock(int descriptor)
{
    char path[48], facts[256];
    snprintf(path, sizeof path, "/proc/self/fdinfo/%d", descriptor);
    return procfs_read_text(path, facts, sizeof facts) && strstr(facts, "\nlock:");
}

struct locked_file {
    int descriptor;
    uint64_t inode;
    const char *path;
};

static void map_again(const struct mapping *mapping, void *data)
{
    const struct locked_file *file = data;
    const char *may = mapping->permissions;
    if (mapping->inode != file->inode || may[3] != 's' || strcmp(mapping->path, file->path) != 0)
        return;
    int again = reopen(file->descriptor);
    int protection = (may[0] == 'r' ? PROT_READ : 0) | (may[1] == 'w' ? PROT_WRITE : 0);
    if (again >= 0)
        mmap((void *)mapping->start, mapping->end - mapping->start, protection,
             MAP_FIXED | MAP_SHARED, again, (off_t)mapping->offset);
    descriptor_close(&again);
}

/* A lock lasts as long as any mapping that was made through the descriptor that took it. */
static void let_go_of_lock(int descriptor, const char *path)
{
    struct stat file;
    if (fstat(descriptor, &file) == 0 && S_ISREG(file.st_mode) && holds_lock(descriptor))
        procfs_each_mapping(map_again, &(struct locked_file){descriptor, file.st_ino, path});
}

struct walk {
    const struct descriptor_set *own;
    int unusable; /* takes the place of each descriptor that is let go of */
    bool found;
};

static void let_go(int descriptor, void *data)
{
    struct walk *walk = data;
    enum descriptor_kind kind = descriptor_kind(descriptor, walk->own);
    if (kind == DESCRIPTOR_SHARED)
        return;
    char target[PATH_MAX];
    descriptor_target(descriptor, target, sizeof target);
    if (vendor_is_device_path(target))
        walk->found = true;
    else
        let_go_of_lock(descriptor, target);
    bool stays_open = kind == DESCRIPTOR_READER || kind == DESCRIPTOR_LOG;
    replace(descriptor, stays_open ? reopen(descriptor) : NO_DESCRIPTOR, walk->unusable);
}

/* The driver frees a dead context's memory only when the last mapping of its files is gone. */
static void cover_device(const struct mapping *mapping, void *unused)
{
    (void)unused;
    if (vendor_is_device_path(mapping->path))
        mmap((void *)mapping->start, mapping->end - mapping->start, PROT_NONE,
             MAP_FIXED | MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
}

void descriptors_let_go(const struct descriptor_set *own)
{
    /* Reading or writing an O_PATH descriptor fails, where /dev/null would pretend to work. */
    struct walk walk = {own, open("/", O_PATH | O_CLOEXEC), false};
    procfs_each_descriptor(let_go, &walk);
    descriptor_close(&walk.unusable);
    if (walk.found)
        procfs_each_mapping(cover_device, NULL);
}

static void unshare_offset(int descriptor, void *logs_too)
{
    enum descriptor_kind kind = descriptor_kind(descriptor, &(struct descriptor_set){0});
    if (kind == DESCRIPTOR_READER || (kind == DESCRIPTOR_LOG && *(bool *)logs_too))
        replace(descriptor, reopen(descriptor), descriptor);
}

void descriptors_unshare(bool logs_too)
{
    procfs_each_descriptor(unshare_offset, &logs_too);
}

static void note_if_noticeable(int descriptor, void *data)
{
    struct walk *walk = data;
    if (!walk->found) {
        enum descriptor_kind kind = descriptor_kind(descriptor, walk->own);
        walk->found = kind != DESCRIPTOR_SHARED && kind != DESCRIPTOR_OWN;
    }
}

bool descriptors_need_letting_go(const struct descriptor_set *own)
{
    struct walk walk = {.own = own};
    procfs_each_descriptor(note_if_noticeable, &walk);
    return walk.found;
}
