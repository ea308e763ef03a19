#include "kernel/os/process.h"

#include <dirent.h>
#include <fcntl.h>
#include <limits.h>
#include <signal.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

enum { PROC_FILE_LIMIT = 4 << 20, COMMAND_SENT = 512 };

/* Not prlimit, which a container's root may not use on a process that has changed its user. */
uint64_t process_mark(pid_t pid)
{
    int64_t mark = read_number("\nMax file locks", "/proc/%d/limits", pid);
    return mark > 0 ? (uint64_t)mark : 0;
}

bool process_was_killed(pid_t pid)
{
    static const char label[] = "\nShdPnd:";
    char path[64];
    snprintf(path, sizeof path, "/proc/%d/status", pid);
    struct buffer status = {0};
    buffer_read_file(&status, path, PROC_FILE_LIMIT);
    const char *pending = strstr(buffer_bytes(&status).data, label);
    uint64_t signals = pending ? strtoull(pending + strlen(label), NULL, 16) : 0;
    buffer_free(&status);
    return (signals & (1U << (SIGKILL - 1))) != 0;
}

void process_each_child(pid_t parent, void (*visit)(pid_t child, void *data), void *data)
{
    char path[PATH_MAX];
    snprintf(path, sizeof path, "/proc/%d/task", parent);
    DIR *threads = opendir(path);
    if (!threads)
        return;
    struct buffer children = {0};
    for (struct dirent *thread; (thread = readdir(threads));) {
        snprintf(path, sizeof path, "/proc/%d/task/%s/children", parent, thread->d_name);
        buffer_read_file(&children, path, PROC_FILE_LIMIT);
    }
    closedir(threads);

    char *at = (char *)buffer_bytes(&children).data;
    for (long child; (child = strtol(at, &at, 10)) > 0;)
        visit((pid_t)child, data);
    buffer_free(&children);
}

static void describe_child(pid_t child, void *list)
{
    process_describe_tree(child, list);
}

void process_describe_tree(pid_t pid, cJSON **list)
{
    char path[64];
    snprintf(path, sizeof path, "/proc/%d/cmdline", pid);
    struct buffer command = {0};
    buffer_read_file(&command, path, PROC_FILE_LIMIT);
    if (command.size > 0) { /* a zombie has none, and has ended already */
        size_t size = command.size > COMMAND_SENT ? COMMAND_SENT : command.size - 1;
        for (char *gap; (gap = memchr(command.data, '\0', size));)
            *gap = ' ';
        struct bytes shown = {command.data, size};
        *list = json_append(*list,
                            JSON_OBJECT({"pid", json_integer(pid)}, {"command", json_text(shown)}));
    }
    buffer_free(&command);
    process_each_child(pid, describe_child, list);
}

cJSON *process_describe_ending(struct ending ending)
{
    return JSON_OBJECT({"signal", json_integer(ending.signal)}, {"code", json_integer(ending.code)},
                       {"oom", cJSON_CreateBool(ending.oom)},
                       {"hang", cJSON_CreateBool(ending.hang)});
}

void process_set_oom_preference(pid_t pid, int extra)
{
    char path[64];
    snprintf(path, sizeof path, "/proc/%d/oom_score_adj", pid);
    int file = open(path, O_WRONLY | O_CLOEXEC);
    if (file < 0)
        return;
    long score = (long)read_number("", "/proc/self/oom_score_adj") + extra;
    dprintf(file, "%ld", score > 1000 ? 1000 : score);
    close(file);
}

int64_t number_after(const char *label, const struct buffer *text)
{
    const char *found = strstr(buffer_bytes(text).data, label);
    if (!found)
        return -1;
    char *end;
    int64_t number = strtoll(found + strlen(label), &end, 10);
    return end == found + strlen(label) ? -1 : number;
}

int64_t read_number(const char *label, const char *path_format, ...)
{
    char path[PATH_MAX];
    va_list arguments;
    va_start(arguments, path_format);
    vsnprintf(path, sizeof path, path_format, arguments);
    va_end(arguments);

    struct buffer text = {0};
    int64_t number =
        buffer_read_file(&text, path, PROC_FILE_LIMIT) ? number_after(label, &text) : -1;
    buffer_free(&text);
    return number;
}
