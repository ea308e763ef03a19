/*
 * An interrupt must not jump out of malloc or the CUDA driver, which would leave their locks held.
 * So it only takes away the right to execute the program's code. The program faults on the next
 * instruction of its own, and that is a safe place to jump from.
 */
#include "runtime/device/program.h"

#include <dlfcn.h>
#include <errno.h>
#include <fenv.h>
#include <link.h>
#include <setjmp.h>
#include <signal.h>
#include <stdatomic.h>
#include <stdint.h>
#include <stdio.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/syscall.h>
#include <unistd.h>

typedef int main_function(int count, char **arguments, char **environment);

static struct {
    sigjmp_buf way_out;
    _Atomic long thread;
    uintptr_t code;
    size_t code_size; /* 0 if the program must not be stopped */
    struct sigaction on_interrupt, on_fault;
    atomic_bool interrupted, trapped;
    int status;
} running;

bool program_is_caller(void)
{
    return running.thread == syscall(SYS_gettid);
}

bool program_is_interrupted(void)
{
    return running.interrupted;
}

void program_abandon(void)
{
    siglongjmp(running.way_out, PROGRAM_ABANDONED);
}

void __wrap_exit(int status)
{
    if (!program_is_caller()) {
        fflush(NULL);
        _exit(status);
    }
    running.status = status;
    siglongjmp(running.way_out, PROGRAM_EXITED);
}

static void disarm(void)
{
    if (atomic_exchange(&running.trapped, false)) {
        mprotect((void *)running.code, running.code_size, PROT_READ | PROT_EXEC);
        sigaction(SIGSEGV, &running.on_fault, NULL);
    }
}

/* Returning repeats the instruction, so a real fault goes on to the earlier handler. */
static void on_fault(int number, siginfo_t *fault, void *context)
{
    (void)number, (void)context;
    disarm();
    if ((uintptr_t)fault->si_addr - running.code < running.code_size && program_is_caller())
        siglongjmp(running.way_out, PROGRAM_INTERRUPTED);
}

static void on_interrupt(int number)
{
    int earlier_errno = errno;
    running.interrupted = true;
    running.on_interrupt.sa_handler(number);
    if (running.code_size && !atomic_exchange(&running.trapped, true)) {
        struct sigaction trap = {.sa_sigaction = on_fault, .sa_flags = SA_SIGINFO | SA_ONSTACK};
        sigaction(SIGSEGV, &trap, &running.on_fault);
        mprotect((void *)running.code, running.code_size, PROT_READ);
    }
    errno = earlier_errno;
}

static void watch_interrupts(void)
{
    struct sigaction *earlier = &running.on_interrupt;
    sigaction(SIGINT, NULL, earlier);
    if (!(earlier->sa_flags & SA_SIGINFO) && earlier->sa_handler != SIG_IGN &&
        earlier->sa_handler != SIG_DFL)
        sigaction(SIGINT, &(struct sigaction){.sa_handler = on_interrupt}, NULL);
}

static int find_code(struct dl_phdr_info *library, size_t size, void *entry)
{
    (void)size;
    for (int i = 0; i < library->dlpi_phnum; i++) {
        const ElfW(Phdr) *segment = &library->dlpi_phdr[i];
        uintptr_t start = library->dlpi_addr + segment->p_vaddr;
        if (segment->p_type == PT_LOAD && (uintptr_t)entry - start < segment->p_memsz) {
            running.code = start - start % (uintptr_t)getpagesize();
            running.code_size = start + segment->p_memsz - running.code;
            return 1;
        }
    }
    return 0;
}

/* The libraries that came with the program may keep threads or state, so they outlast it. */
static void keep_libraries(void *handle, const char *except)
{
    struct link_map *library = NULL;
    dlinfo(handle, RTLD_DI_LINKMAP, &library);
    while (library && (library = library->l_next))
        if (!strstr(except, library->l_name))
            dlopen(library->l_name, RTLD_LAZY | RTLD_NOLOAD);
}

static enum program_ending call(main_function *entry)
{
    switch (sigsetjmp(running.way_out, true)) {
    case 0:
        running.thread = syscall(SYS_gettid);
        watch_interrupts();
        __wrap_exit(entry(1, (char *[]){(char[]){"cell"}, NULL}, environ));
    case PROGRAM_EXITED:
        return PROGRAM_EXITED;
    case PROGRAM_ABANDONED:
        return PROGRAM_ABANDONED;
    default:
        return PROGRAM_INTERRUPTED;
    }
}

static enum program_ending load_and_call(struct program program, void (*finish)(void))
{
    void *handle = dlopen(program.file, RTLD_NOW | RTLD_LOCAL);
    if (!handle) {
        failure_set("could not load the cell: %s", dlerror());
        return PROGRAM_NOT_LOADED;
    }
    keep_libraries(handle, program.own_libraries);
    void *entry = dlsym(handle, "main");
    if (!entry) {
        dlclose(handle);
        failure_set("the cell has no main function");
        return PROGRAM_NOT_LOADED;
    }
    running.code_size = 0;
    running.interrupted = false;
    if (!program.has_threads)
        dl_iterate_phdr(find_code, entry);
    fflush(stdout);

    enum program_ending ending = call((main_function *)entry);

    running.thread = 0;
    sigaction(SIGINT, &running.on_interrupt, NULL);
    disarm();
    finish();
    if (!program.has_threads)
        dlclose(handle);
    fflush(stdout);
    return ending;
}

enum program_ending program_run(struct program program, void (*finish)(void), int *status)
{
    fenv_t arithmetic; /* merely loading what -ffast-math built makes small numbers zero */
    fegetenv(&arithmetic);
    enum program_ending ending = load_and_call(program, finish);
    fesetenv(&arithmetic);
    *status = running.status;
    return ending;
}
