#include "runtime/heap/tracked.h"

#include "runtime/heap/kinds.h"

#include <dlfcn.h>

/* As every known Python has them. Its own visitor counts a reference to each object. */
struct links {
    uintptr_t next, previous; /* with flags in their low bits */
};
struct generation {
    struct links ring;
    int threshold, count;
};
enum { GENERATIONS = 3, LINK_FLAGS = 3 };

static struct links *after(const struct links *links)
{
    return (struct links *)(links->next & ~(uintptr_t)LINK_FLAGS);
}

/* What gc.freeze() has set aside. Some versions have a pointer to the youngest in between. */
static const struct generation *frozen(const struct generation *youngest)
{
    const void *const *next = (const void *const *)(youngest + GENERATIONS);
    return (const struct generation *)(next + (*next == youngest));
}

static bool each_in(const struct generation *generation, int (*meet)(PyObject *, void *),
                    void *data)
{
    for (struct links *at = after(&generation->ring); at != &generation->ring; at = after(at))
        if (!meet((PyObject *)(at + 1), data))
            return false;
    return true;
}

bool each_tracked(int (*meet)(PyObject *object, void *data), void *data)
{
    if (python_minor_version() > NEWEST_KNOWN_PYTHON) {
        void (*visit)(int (*)(PyObject *, void *), void *) =
            dlsym(RTLD_DEFAULT, "PyUnstable_GC_VisitObjects");
        if (visit)
            visit(meet, data);
        else
            PyErr_SetString(PyExc_SystemError, "this Python does not list its objects");
        return visit;
    }
    PyObject *newest = PyList_New(0); /* it is the last in the youngest generation's ring */
    if (!newest)
        return false;
    struct generation *youngest = (struct generation *)after((struct links *)newest - 1);
    Py_DECREF(newest);
    for (struct generation *each = youngest; each != youngest + GENERATIONS; each++)
        if (!each_in(each, meet, data))
            return true;
    each_in(frozen(youngest), meet, data);
    return true;
}
