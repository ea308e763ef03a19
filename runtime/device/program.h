/* Loads a compiled cell, runs its main, and gets back out of it. One runs at a time. */
#ifndef AFRESH_PROGRAM_H
#define AFRESH_PROGRAM_H

#include "runtime/device/failure.h"

enum program_ending { PROGRAM_NOT_LOADED, PROGRAM_EXITED, PROGRAM_ABANDONED, PROGRAM_INTERRUPTED };

struct program {
    const char *file;
    const char *own_libraries; /* paths, one to a line: these are unloaded with it */
    bool has_threads;          /* if so it is never unloaded, nor stopped by an interrupt */
};

/* `finish` runs after main, however that ended, while the program is still loaded. */
enum program_ending program_run(struct program program, void (*finish)(void), int *status);

/* Whether a program is running, and this is the thread that runs its main. */
bool program_is_caller(void);
bool program_is_interrupted(void);
/* Only for that thread. */
_Noreturn void program_abandon(void);

/* Cells are linked so that their calls of exit come here. */
__attribute__((visibility("default"))) _Noreturn void __wrap_exit(int status);

#endif
