/*
 * Noting the descriptors that the os module gives out.
 *
 * No audit event has a call's result. So the module's table of C functions is changed in place,
 * which leaves the function objects as they were: libraries compare them, and keep them in classes.
 */
#include "runtime/bindings/module.h"

#include "protocol/bytes.h"
#include "protocol/procfs.h"
#include "runtime/snapshot/numbers.h"
#include "runtime/snapshot/spare.h"

typedef PyObject *(*fast_function)(PyObject *, PyObject *const *, Py_ssize_t, PyObject *);
typedef void (*any_function)(void);
enum { FAST = 0x80 | METH_KEYWORDS }; /* METH_FASTCALL, which not every limited header has */

static int to_number(PyObject *object)
{
    int overflow;
    long number = PyLong_Check(object) ? PyLong_AsLongAndOverflow(object, &overflow) : -1;
    return number < 0 || number > INT_MAX ? -1 : (int)number;
}

/* These open pipes for every child process, and keep them in objects that a carry releases. */
static bool keeps_its_own(const char *module)
{
    static const char *const packages[] = {"afresh", "subprocess", "multiprocessing"};
    size_t length = strcspn(module, ".");
    for (size_t i = 0; i < COUNT_OF(packages); i++)
        if (strlen(packages[i]) == length && strncmp(module, packages[i], length) == 0)
            return true;
    return false;
}

static const char *callers_global(const char *name)
{
    PyObject *globals = PyEval_GetGlobals();
    PyObject *value = globals ? PyDict_GetItemString(globals, name) : NULL;
    const char *text = value ? PyUnicode_AsUTF8AndSize(value, NULL) : NULL;
    PyErr_Clear();
    return text ? text : "";
}

static enum number_origin callers_origin(void)
{
    const char *module = callers_global("__name__"), *file = callers_global("__file__");
    if (keeps_its_own(module))
        return NUMBER_UNKNOWN;
    bool is_installed = strstr(file, "site-packages/") || strstr(file, "dist-packages/");
    return is_installed ? NUMBER_OF_LIBRARY : NUMBER_OF_USER;
}

static PyObject *noted(PyObject *result)
{
    if (!result)
        return NULL;
    enum number_origin origin = callers_origin();
    if (!PyTuple_Check(result))
        numbers_note(to_number(result), origin, false);
    else
        for (Py_ssize_t i = 0; i < PyTuple_Size(result); i++)
            numbers_note(to_number(PyTuple_GetItem(result, i)), origin, false);
    return result;
}

#define NOTING(name)                                                                               \
    static any_function plain_##name;                                                              \
    static PyObject *noting_##name(PyObject *module, PyObject *argument)                           \
    {                                                                                              \
        return noted(((PyCFunction)plain_##name)(module, argument));                               \
    }
#define NOTING_FAST(name)                                                                          \
    static any_function plain_##name;                                                              \
    static PyObject *noting_##name(PyObject *module, PyObject *const *arguments, Py_ssize_t count, \
                                   PyObject *keywords)                                             \
    {                                                                                              \
        return noted(((fast_function)plain_##name)(module, arguments, count, keywords));           \
    }

NOTING(pipe)
NOTING(pipe2)
NOTING(openpty)
NOTING(dup)
NOTING_FAST(dup2)
NOTING_FAST(open)
NOTING_FAST(memfd_create)
NOTING_FAST(eventfd)
NOTING_FAST(pidfd_open)

static any_function plain_close;
static PyObject *noting_close(PyObject *module, PyObject *const *arguments, Py_ssize_t count,
                              PyObject *keywords)
{
    if (count > 0)
        numbers_forget(to_number(arguments[0]));
    return ((fast_function)plain_close)(module, arguments, count, keywords);
}

#define WATCHED(name, flags)                                                                       \
    {                                                                                              \
#name, flags, &plain_##name, (any_function)noting_##name                                   \
    }

static PyObject *py_watch_numbers(PyObject *Py_UNUSED(module), PyObject *posix)
{
    static const struct {
        const char *name;
        int flags;
        any_function *plain, noting;
    } watched[] = {
        WATCHED(pipe, METH_NOARGS),  WATCHED(pipe2, METH_O), WATCHED(openpty, METH_NOARGS),
        WATCHED(dup, METH_O),        WATCHED(dup2, FAST),    WATCHED(open, FAST),
        WATCHED(memfd_create, FAST), WATCHED(eventfd, FAST), WATCHED(pidfd_open, FAST),
        WATCHED(close, FAST),
    };
    const PyModuleDef *definition = PyModule_GetDef(posix);
    if (!definition)
        return PyErr_Format(PyExc_TypeError, "%R is not a native module", posix);
    for (PyMethodDef *method = definition->m_methods; method->ml_name; method++)
        for (size_t i = 0; i < COUNT_OF(watched); i++)
            if (strcmp(method->ml_name, watched[i].name) == 0 &&
                method->ml_flags == watched[i].flags && !*watched[i].plain) {
                *watched[i].plain = (any_function)method->ml_meth;
                method->ml_meth = (PyCFunction)watched[i].noting;
            }
    Py_RETURN_NONE;
}

static void list_if_noted(int descriptor, void *list)
{
    enum number_origin origin = numbers_origin(descriptor);
    if (origin != NUMBER_UNKNOWN)
        append_new(list, Py_BuildValue("iNN", descriptor, PyBool_FromLong(origin == NUMBER_OF_USER),
                                       PyBool_FromLong(numbers_is_placeholder(descriptor))));
}

static PyObject *py_noted_numbers(PyObject *Py_UNUSED(module), PyObject *Py_UNUSED(nothing))
{
    PyObject *list = PyList_New(0);
    spare_release(); /* one may have the number of a file that has been closed */
    procfs_each_descriptor(list_if_noted, (void *)&list);
    spare_restock();
    return list;
}

static PyObject *py_reserve_number(PyObject *Py_UNUSED(module), PyObject *arguments)
{
    int descriptor;
    if (!PyArg_ParseTuple(arguments, "i", &descriptor))
        return NULL;
    spare_release();
    bool is_reserved = numbers_reserve(descriptor);
    spare_restock();
    return PyBool_FromLong(is_reserved);
}

static int on_event(const char *event, PyObject *arguments, void *Py_UNUSED(data))
{
    if (strcmp(event, "open") == 0 && PyTuple_Size(arguments) > 0)
        numbers_note_wrapped(to_number(PyTuple_GetItem(arguments, 0)));
    return 0;
}

static PyObject *py_note_number(PyObject *Py_UNUSED(module), PyObject *arguments)
{
    static bool is_hooked;
    int descriptor, is_users, is_bare;
    if (!PyArg_ParseTuple(arguments, "ipp", &descriptor, &is_users, &is_bare))
        return NULL;
    if (is_bare && !is_hooked && PySys_AddAuditHook(on_event, NULL) < 0)
        return NULL;
    is_hooked = is_hooked || is_bare;
    numbers_note(descriptor, is_users ? NUMBER_OF_USER : NUMBER_OF_LIBRARY, is_bare);
    Py_RETURN_NONE;
}

int bind_numbers(PyObject *module)
{
    static PyMethodDef functions[] = {
        {"watch_numbers", py_watch_numbers, METH_O, NULL},
        {"noted_numbers", py_noted_numbers, METH_NOARGS, NULL},
        {"reserve_number", py_reserve_number, METH_VARARGS, NULL},
        {"note_number", py_note_number, METH_VARARGS, NULL},
        {0},
    };
    return PyModule_AddFunctions(module, functions);
}
