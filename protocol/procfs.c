#include "protocol/procfs.h"

#include <ctype.h>
#include <dirent.h>
#include <fcntl.h>
#include <limits.h>
#include <stdlib.h>
#include <string.h>
#include <sys/syscall.h>
#include <unistd.h>

/* A line is: start-end permissions offset device inode path */
static void visit_line(char *line, void (*visit)(const struct mapping *, void *), void *data)
{
    struct mapping mapping;
    mapping.start = strtoull(line, &line, 16);
    mapping.end = strtoull(line + 1, &line, 16);
    mapping.permissions = ++line;
    mapping.offset = strtoull(line + 5, &line, 16);
    line += 1 + strcspn(line + 1, " ");
    mapping.inode = strtoull(line, &line, 10);
    mapping.path = line + strspn(line, " ");
    visit(&mapping, data);
}

void procfs_each_mapping(void (*visit)(const struct mapping *mapping, void *data), void *data)
{
    int maps = open("/proc/self/maps", O_RDONLY | O_CLOEXEC);
    if (maps < 0)
        return;
    char text[4 * PATH_MAX];
    size_t held = 0;
    for (ssize_t size; (size = read(maps, text + held, sizeof text - held)) > 0;) {
        char *line = text, *end = text + held + size;
        for (char *newline; (newline = memchr(line, '\n', (size_t)(end - line)));) {
            *newline = '\0';
            visit_line(line, visit, data);
            line = newline + 1;
        }
        held = (size_t)(end - line);
        memmove(text, line, held);
    }
    close(maps);
}

static void each_number(const char *path, bool skip_own, void (*visit)(int, void *), void *data)
{
    int directory = open(path, O_RDONLY | O_DIRECTORY | O_CLOEXEC);
    if (directory < 0)
        return;
    _Alignas(struct dirent64) char entries[4096];
    for (long size; (size = syscall(SYS_getdents64, directory, entries, sizeof entries)) > 0;)
        for (long at = 0; at < size;) {
            const struct dirent64 *entry = (const struct dirent64 *)(entries + at);
            int number = (int)strtol(entry->d_name, NULL, 10);
            if (isdigit((unsigned char)entry->d_name[0]) && !(skip_own && number == directory))
                visit(number, data);
            at += entry->d_reclen;
        }
    close(directory);
}

void procfs_each_descriptor(void (*visit)(int descriptor, void *data), void *data)
{
    each_number("/proc/self/fd", true, visit, data);
}

void procfs_each_thread(void (*visit)(int thread, void *data), void *data)
{
    each_number("/proc/self/task", false, visit, data);
}

void procfs_each_process(void (*visit)(int pid, void *data), void *data)
{
    each_number("/proc", false, visit, data);
}

bool procfs_read_text(const char *path, char *text, size_t capacity)
{
    int file = open(path, O_RDONLY | O_CLOEXEC);
    if (file < 0)
        return false;
    ssize_t size = read(file, text, capacity - 1);
    close(file);
    text[size > 0 ? size : 0] = '\0';
    return size > 0;
}
