/* Forks that no kernel supervises: a gpu_scope's, and trials outside the kernel. */
#include "runtime/bindings/module.h"

#include "runtime/heap/record.h"
#include "runtime/memory/births.h"
#include "runtime/memory/dirty_pages.h"
#include "runtime/os/family.h"
#include "runtime/snapshot/cleanliness.h"
#include "runtime/snapshot/spare.h"

#include <dlfcn.h>
#include <signal.h>

/* Python's own threads are for Python to judge, by what they run. */
static bool ask_if_harmless(const char *library, void *judge)
{
    Dl_info interpreter;
    if (dladdr((void *)Py_IsInitialized, &interpreter) &&
        strcmp(basename(interpreter.dli_fname), library) == 0)
        return true;
    PyObject *answer = PyErr_Occurred() ? NULL : PyObject_CallFunction(judge, "y", library);
    Py_XDECREF(answer);
    return answer == Py_True;
}

static PyObject *py_fork_obstacle(PyObject *Py_UNUSED(module), PyObject *judge)
{
    struct cleanliness result;
    spare_release(); /* with no descriptor to read /proc, it would see no thread */
    cleanliness_test_beside(&result, (struct tolerance){ask_if_harmless, judge});
    spare_restock();
    return PyErr_Occurred() ? NULL : PyUnicode_DecodeFSDefault(result.obstacle);
}

static PyObject *py_join_family(PyObject *Py_UNUSED(module), PyObject *arguments)
{
    pid_t parent;
    if (!PyArg_ParseTuple(arguments, "i", &parent))
        return NULL;
    family_join(parent);
    dirty_pages_forget();
    spare_keep(false);
    Py_RETURN_NONE;
}

static PyObject *py_unshare_readers(PyObject *Py_UNUSED(module), PyObject *Py_UNUSED(nothing))
{
    descriptors_unshare(false);
    Py_RETURN_NONE;
}

static PyObject *py_adopt_orphans(PyObject *Py_UNUSED(module), PyObject *on)
{
    return PyBool_FromLong(family_adopt(on == Py_True));
}

static void add_child(pid_t child, void *list)
{
    append_new(list, PyLong_FromLong(child));
}

static PyObject *py_children(PyObject *Py_UNUSED(module), PyObject *Py_UNUSED(nothing))
{
    PyObject *list = PyList_New(0);
    family_each_child(add_child, (void *)&list);
    return list;
}

static PyObject *py_end_children(PyObject *Py_UNUSED(module), PyObject *arguments)
{
    const char *spared;
    Py_ssize_t size;
    if (!PyArg_ParseTuple(arguments, "y#", &spared, &size))
        return NULL;
    PyThreadState *thread = PyEval_SaveThread();
    family_end((const pid_t *)spared, (size_t)size / sizeof(pid_t));
    PyEval_RestoreThread(thread);
    Py_RETURN_NONE;
}

static PyObject *py_begin_period(PyObject *Py_UNUSED(module), PyObject *Py_UNUSED(nothing))
{
    births_begin_inner();
    Py_RETURN_NONE;
}

static PyObject *py_keep_period(PyObject *Py_UNUSED(module), PyObject *Py_UNUSED(nothing))
{
    births_forget_outer();
    record_forget();
    Py_RETURN_NONE;
}

static PyObject *py_end_period(PyObject *Py_UNUSED(module), PyObject *Py_UNUSED(nothing))
{
    births_end_inner();
    Py_RETURN_NONE;
}

/* What a pending signal's handler raises, or None. */
static PyObject *take_interruption(void)
{
    if (PyErr_CheckSignals() == 0)
        return Py_NewRef(Py_None);
    PyObject *type, *error, *traceback;
    PyErr_Fetch(&type, &error, &traceback);
    PyErr_NormalizeException(&type, &error, &traceback);
    Py_XDECREF(type);
    Py_XDECREF(traceback);
    return error;
}

/* A function in Python could be interrupted before its first statement. */
static PyObject *py_exit_undisturbed(PyObject *Py_UNUSED(module), PyObject *arguments)
{
    PyObject *function, *type, *error, *traceback;
    if (!PyArg_ParseTuple(arguments, "OOOO", &function, &type, &error, &traceback))
        return NULL;
    struct sigaction before, after;
    sigaction(SIGINT, &(struct sigaction){.sa_handler = SIG_IGN}, &before);
    PyObject *result = PyObject_CallFunction(function, "ON", error, take_interruption());
    if (sigaction(SIGINT, NULL, &after) == 0 && after.sa_handler == SIG_IGN)
        sigaction(SIGINT, &before, NULL);
    return result;
}

int bind_forks(PyObject *module)
{
    static PyMethodDef functions[] = {
        {"fork_obstacle", py_fork_obstacle, METH_O, NULL},
        {"join_family", py_join_family, METH_VARARGS, NULL},
        {"unshare_readers", py_unshare_readers, METH_NOARGS, NULL},
        {"adopt_orphans", py_adopt_orphans, METH_O, NULL},
        {"children", py_children, METH_NOARGS, NULL},
        {"end_children", py_end_children, METH_VARARGS, NULL},
        {"begin_period", py_begin_period, METH_NOARGS, NULL},
        {"keep_period", py_keep_period, METH_NOARGS, NULL},
        {"end_period", py_end_period, METH_NOARGS, NULL},
        {"exit_undisturbed", py_exit_undisturbed, METH_VARARGS, NULL},
        {0},
    };
    return PyModule_AddFunctions(module, functions);
}
