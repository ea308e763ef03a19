#include "runtime/os/holders.h"
#include "tests/c/suite.h"

#include <errno.h>
#include <fcntl.h>
#include <sys/resource.h>
#include <unistd.h>

TEST(device_files_are_known_by_name)
{
    static const struct {
        const char *path;
        enum device_file kind;
    } cases[] = {
        {"/dev/nvidia0", DEVICE_FILE_NATIVE},
        {"/dev/nvidiactl", DEVICE_FILE_NATIVE},
        {"/dev/nvidia-uvm", DEVICE_FILE_NATIVE},
        {"/dev/nvidia-caps/nvidia-cap1", DEVICE_FILE_NATIVE},
        {"/jail/dev/nvidiactl", DEVICE_FILE_NATIVE},
        {"/dev/dxg", DEVICE_FILE_WSL},
        {"/home/me/nvidia-smi.log", DEVICE_FILE_NONE},
        {"/home/me/dev/nvidia_prices", DEVICE_FILE_NONE},
        {"/dev/shm/nvidia_prices", DEVICE_FILE_NONE},
        {"/opt/nvidia", DEVICE_FILE_NONE},
        {"/opt/nvidia/data", DEVICE_FILE_NONE},
        {"/dev/dxg2", DEVICE_FILE_NONE},
        {"socket:[7]", DEVICE_FILE_NONE},
        {"", DEVICE_FILE_NONE},
    };
    for (size_t i = 0; i < COUNT_OF(cases); i++)
        CHECK(vendor_device_file(cases[i].path) == cases[i].kind);
}

/* What the scan says of this process while it has a file of that name open. */
static enum device_file found_while_holding(const char *name)
{
    char folder[] = "/tmp/afresh-holders-XXXXXX", path[64];
    CHECK(mkdtemp(folder));
    snprintf(path, sizeof path, "%s/%s", folder, name);
    int file = open(path, O_RDWR | O_CREAT, 0600);
    struct buffer found = {0};
    CHECK(file >= 0 && holders_find(&found) && !found.failed);
    CHECK(close(file) == 0 && unlink(path) == 0 && rmdir(folder) == 0);

    enum device_file kind = DEVICE_FILE_NONE;
    const struct holder *holders = (const struct holder *)found.data;
    for (size_t i = 0; i < found.size / sizeof *holders; i++) {
        if (holders[i].pid == getpid()) {
            kind = holders[i].file;
            CHECK(kind != DEVICE_FILE_NONE); /* a process may always look into itself */
        }
    }
    buffer_free(&found);
    return kind;
}

TEST(a_process_is_a_holder_only_while_it_has_a_device_file_open)
{
    CHECK(found_while_holding("nvidia0") == DEVICE_FILE_NATIVE);
    CHECK(found_while_holding("dxg") == DEVICE_FILE_WSL);
    CHECK(found_while_holding("nvidia.txt") == DEVICE_FILE_NONE);
}

TEST(a_scan_without_a_descriptor_fails_rather_than_finding_nobody)
{
    struct rlimit before;
    CHECK(getrlimit(RLIMIT_NOFILE, &before) == 0);
    CHECK(setrlimit(RLIMIT_NOFILE, &(struct rlimit){0, before.rlim_max}) == 0);
    struct buffer found = {0};
    bool is_listed = holders_find(&found);
    int error = errno;
    CHECK(setrlimit(RLIMIT_NOFILE, &before) == 0);
    CHECK(!is_listed && error == EMFILE && found.size == 0);
}
