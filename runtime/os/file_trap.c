#include "runtime/os/file_trap.h"

#include "protocol/bytes.h"

#include <errno.h>
#include <fcntl.h>
#include <linux/filter.h>
#include <linux/seccomp.h>
#include <stddef.h>
#include <stdio.h>
#include <string.h>
#include <sys/ioctl.h>
#include <sys/prctl.h>
#include <sys/syscall.h>
#include <unistd.h>

/* Older headers lack these, which have the same numbers on every architecture. */
enum { OPENAT2 = 437, FCHMODAT2 = 452 };

/* The positions of arguments count from 1, so that 0 stands for none. */
struct file_argument {
    int descriptor; /* of the file itself, or of the folder that `path` is relative to */
    int path;
};

/* Not fchown: as root, SQLite calls it on the side files of a database that it only reads. */
static const struct system_call {
    long number;
    const char *verb;
    struct file_argument files[2];
    int flags;
} system_calls[] = {
    {SYS_openat, "open", {{1, 2}}, 3},
    {OPENAT2, "open", {{1, 2}}, 3}, /* that argument points to the flags */
    {SYS_mkdirat, "make", {{1, 2}}, 0},
    {SYS_mknodat, "make", {{1, 2}}, 0},
    {SYS_linkat, "make", {{3, 4}}, 0},
    {SYS_symlinkat, "make", {{2, 3}}, 0},
    {SYS_unlinkat, "remove", {{1, 2}}, 0},
    {SYS_renameat2, "rename", {{1, 2}, {3, 4}}, 0},
    {SYS_truncate, "alter", {{0, 1}}, 0},
    {SYS_fchmodat, "alter", {{1, 2}}, 0},
    {FCHMODAT2, "alter", {{1, 2}}, 0},
    {SYS_fchownat, "alter", {{1, 2}}, 0},
    {SYS_utimensat, "alter", {{1, 2}}, 0},
    {SYS_setxattr, "alter", {{0, 1}}, 0},
    {SYS_lsetxattr, "alter", {{0, 1}}, 0},
    {SYS_removexattr, "alter", {{0, 1}}, 0},
    {SYS_lremovexattr, "alter", {{0, 1}}, 0},
    {SYS_fsetxattr, "alter", {{1, 0}}, 0},
    {SYS_fremovexattr, "alter", {{1, 0}}, 0},
    {SYS_fchmod, "alter", {{1, 0}}, 0},
    {SYS_ftruncate, "alter", {{1, 0}}, 0},
    {SYS_fallocate, "alter", {{1, 0}}, 0},
    {SYS_write, "alter", {{1, 0}}, 0},
    {SYS_writev, "alter", {{1, 0}}, 0},
    {SYS_pwrite64, "alter", {{1, 0}}, 0},
    {SYS_pwritev, "alter", {{1, 0}}, 0},
    {SYS_pwritev2, "alter", {{1, 0}}, 0},
    {SYS_sendfile, "alter", {{1, 0}}, 0},
    {SYS_copy_file_range, "alter", {{3, 0}}, 0},
    {SYS_splice, "alter", {{3, 0}}, 0},
#ifdef SYS_renameat
    {SYS_renameat, "rename", {{1, 2}, {3, 4}}, 0},
#endif
#ifdef SYS_open /* newer architectures have only the calls above */
    {SYS_open, "open", {{0, 1}}, 2},
    {SYS_creat, "open", {{0, 1}}, 0},
    {SYS_mkdir, "make", {{0, 1}}, 0},
    {SYS_mknod, "make", {{0, 1}}, 0},
    {SYS_link, "make", {{0, 2}}, 0},
    {SYS_symlink, "make", {{0, 2}}, 0},
    {SYS_unlink, "remove", {{0, 1}}, 0},
    {SYS_rmdir, "remove", {{0, 1}}, 0},
    {SYS_rename, "rename", {{0, 1}, {0, 2}}, 0},
    {SYS_chmod, "alter", {{0, 1}}, 0},
    {SYS_chown, "alter", {{0, 1}}, 0},
    {SYS_lchown, "alter", {{0, 1}}, 0},
    {SYS_utime, "alter", {{0, 1}}, 0},
    {SYS_utimes, "alter", {{0, 1}}, 0},
    {SYS_futimesat, "alter", {{1, 2}}, 0},
#endif
};

enum { TRAPPED = COUNT_OF(system_calls) };

int file_trap_set(void)
{
    struct sock_filter code[TRAPPED + 3] = {
        [0] = BPF_STMT(BPF_LD | BPF_W | BPF_ABS, offsetof(struct seccomp_data, nr)),
        [TRAPPED + 1] = BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ALLOW),
        [TRAPPED + 2] = BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_USER_NOTIF),
    };
    for (size_t i = 0; i < TRAPPED; i++)
        code[i + 1] = (struct sock_filter)BPF_JUMP(
            BPF_JMP | BPF_JEQ | BPF_K, (uint32_t)system_calls[i].number, (uint8_t)(TRAPPED - i), 0);
    if (prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0) != 0)
        return -1;
    return (int)syscall(SYS_seccomp, SECCOMP_SET_MODE_FILTER, SECCOMP_FILTER_FLAG_NEW_LISTENER,
                        &(struct sock_fprog){COUNT_OF(code), code});
}

/* Leaves `out` as it is if the address is bad, in which case the call will fail by itself. */
static bool peek(uint32_t pid, uint64_t address, void *out, size_t size)
{
    char path[32];
    snprintf(path, sizeof path, "/proc/%u/mem", pid);
    int memory = open(path, O_RDONLY | O_CLOEXEC);
    if (memory < 0)
        return false;
    (void)!pread(memory, out, size, (off_t)address);
    close(memory);
    return true;
}

static bool locate(const struct seccomp_notif *notice, struct file_argument file, char *out,
                   size_t capacity)
{
    static const char own[] = "/proc/self/";
    char path[PATH_MAX] = "";
    int descriptor = file.descriptor ? (int)notice->data.args[file.descriptor - 1] : AT_FDCWD;
    if (file.path && !peek(notice->pid, notice->data.args[file.path - 1], path, sizeof path - 1))
        return false;
    if (strncmp(path, own, strlen(own)) == 0)
        snprintf(out, capacity, "/proc/%u/%s", notice->pid, path + strlen(own));
    else if (path[0] == '/' || (!path[0] && descriptor == AT_FDCWD))
        snprintf(out, capacity, "%s", path);
    else if (descriptor == AT_FDCWD)
        snprintf(out, capacity, "/proc/%u/cwd/%s", notice->pid, path);
    else
        snprintf(out, capacity, "/proc/%u/fd/%d%s%s", notice->pid, descriptor, *path ? "/" : "",
                 path);
    return true;
}

bool file_trap_receive(int listener, struct trapped_call *call)
{
    struct seccomp_notif notice = {0};
    if (ioctl(listener, SECCOMP_IOCTL_NOTIF_RECV, &notice) != 0)
        return false;
    const struct system_call *kind = system_calls;
    while (kind->number != notice.data.nr && kind < system_calls + TRAPPED - 1)
        kind++;
    call->id = notice.id;
    call->verb = kind->verb;
    uint64_t flags = kind->flags ? notice.data.args[kind->flags - 1] : O_WRONLY | O_CREAT | O_TRUNC;
    if (kind->number == OPENAT2 && !peek(notice.pid, flags, &flags, sizeof flags))
        return false;
    call->flags = (int)flags;
    return locate(&notice, kind->files[0], call->paths[0], sizeof call->paths[0]) &&
           locate(&notice, kind->files[1], call->paths[1], sizeof call->paths[1]);
}

bool file_trap_allow(int listener, uint64_t id)
{
    struct seccomp_notif_resp answer = {.id = id, .flags = SECCOMP_USER_NOTIF_FLAG_CONTINUE};
    return ioctl(listener, SECCOMP_IOCTL_NOTIF_SEND, &answer) == 0 || errno == ENOENT;
}
