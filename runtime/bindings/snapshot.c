/* Snapshots and the cleanliness test. */
#include "runtime/bindings/module.h"

#include "protocol/channel.h"
#include "runtime/heap/record.h"
#include "runtime/memory/births.h"
#include "runtime/snapshot/cleanliness.h"
#include "runtime/snapshot/clone.h"
#include "runtime/snapshot/copy_ahead.h"
#include "runtime/snapshot/hot_pages.h"
#include "runtime/snapshot/postponed.h"
#include "runtime/snapshot/snapshot.h"
#include "runtime/snapshot/spare.h"
#include "runtime/snapshot/watchdog.h"

enum { WRITABLE = 0x200 }; /* PyBUF_WRITE, which the 3.10 limited API does not name */

static int to_descriptor_set(PyObject *tuple, void *out)
{
    struct descriptor_set *set = out;
    Py_ssize_t count = PyTuple_Size(tuple);
    set->count = 0;
    for (Py_ssize_t i = 0; i < count && i < DESCRIPTOR_SET_LIMIT; i++)
        set->numbers[set->count++] = (int)PyLong_AsLong(PyTuple_GetItem(tuple, i));
    return !PyErr_Occurred();
}

static PyObject *py_calibrate(PyObject *Py_UNUSED(module), PyObject *Py_UNUSED(nothing))
{
    if (!clone_calibrate())
        return PyErr_Format(PyExc_OSError, "afresh does not recognise this C library's threads");
    Py_RETURN_NONE;
}

static PyObject *py_attach(PyObject *Py_UNUSED(module), PyObject *has_kernel)
{
    if (has_kernel == Py_True)
        clone_calibrate_siblings();
    descriptors_adopt_inherited(has_kernel == Py_True);
    setvbuf(stdout, NULL, _IONBF, 0); /* so that printf keeps its place among Python's output */
    Py_RETURN_NONE;
}

static PyObject *py_inspect(PyObject *Py_UNUSED(module), PyObject *tuple)
{
    struct descriptor_set own;
    if (!to_descriptor_set(tuple, &own))
        return NULL;
    struct cleanliness result;
    spare_release(); /* with no descriptor to read /proc, it would see no obstacle */
    cleanliness_test(&result, &own);
    spare_restock();
    PyObject *logs = PyTuple_New((Py_ssize_t)result.logs.count);
    for (size_t i = 0; logs && i < result.logs.count; i++)
        PyTuple_SetItem(logs, (Py_ssize_t)i, PyLong_FromLong(result.logs.numbers[i]));
    return Py_BuildValue("NN", PyUnicode_DecodeFSDefault(result.obstacle), logs);
}

static PyObject *py_postpone_thread(PyObject *Py_UNUSED(module), PyObject *arguments)
{
    PyObject *path, *function, *given;
    if (!PyArg_ParseTuple(arguments, "O&OO", PyUnicode_FSConverter, &path, &function, &given))
        return NULL;
    postpone_begin(PyBytes_AsString(path)); /* if it cannot, the process is just not clean */
    Py_DECREF(path);
    PyObject *result = PyObject_CallObject(function, given);
    postpone_end();
    return result;
}

static PyObject *py_start_postponed(PyObject *Py_UNUSED(module), PyObject *Py_UNUSED(nothing))
{
    postponed_start();
    Py_RETURN_NONE;
}

static PyObject *py_snapshot(PyObject *Py_UNUSED(module), PyObject *arguments)
{
    int clean;
    struct descriptor_set own;
    if (!PyArg_ParseTuple(arguments, "pO&", &clean, to_descriptor_set, &own))
        return NULL;
    if (clean)
        record_withhold();
    enum snapshot_result result = snapshot_take(clean, &own);
    int error = errno;
    if (clean && result != SNAPSHOT_FAILED)
        births_forget();
    if (clean)
        record_after_snapshot(result);
    errno = error;
    if (result == SNAPSHOT_FAILED)
        return PyErr_SetFromErrno(PyExc_OSError);
    if (result == SNAPSHOT_WOKEN && !clean) {
        watchdog_set(true);
        /* At-fork handlers complain that their first halves never ran. type() takes it quietly. */
        PySys_SetObject("unraisablehook", (PyObject *)&PyType_Type);
        PyOS_AfterFork_Child(); /* the interpreter still counts on the threads that are gone */
    }
    return PyBool_FromLong(result == SNAPSHOT_WOKEN);
}

static PyObject *py_fork_unnoticed(PyObject *Py_UNUSED(module), PyObject *has_native_threads)
{
    pid_t pid = has_native_threads == Py_True ? fork() : clone_child();
    return pid < 0 ? PyErr_SetFromErrno(PyExc_OSError) : PyLong_FromLong(pid);
}

static PyObject *py_become_snapshot(PyObject *Py_UNUSED(module), PyObject *Py_UNUSED(nothing))
{
    snapshot_become();
    Py_RETURN_NONE;
}

static PyObject *py_unshare_hot_pages(PyObject *Py_UNUSED(module), PyObject *Py_UNUSED(nothing))
{
    PyThreadState *thread = PyEval_SaveThread();
    hot_pages_unshare(INHERITED_CHANNEL);
    PyEval_RestoreThread(thread);
    Py_RETURN_NONE;
}

static PyObject *py_survey_pages(PyObject *Py_UNUSED(module), PyObject *Py_UNUSED(nothing))
{
    hot_pages_survey();
    Py_RETURN_NONE;
}

static PyObject *py_copy_ahead(PyObject *Py_UNUSED(module), PyObject *on)
{
    (on == Py_True ? copy_ahead_start : copy_ahead_stop)();
    Py_RETURN_NONE;
}

static PyObject *py_logbook(PyObject *Py_UNUSED(module), PyObject *Py_UNUSED(nothing))
{
    char *logbook = snapshot_logbook();
    return logbook ? PyMemoryView_FromMemory(logbook, SNAPSHOT_LOGBOOK_SIZE, WRITABLE)
                   : PyErr_NoMemory();
}

static PyObject *py_set_watchdog(PyObject *Py_UNUSED(module), PyObject *armed)
{
    watchdog_set(armed == Py_True);
    Py_RETURN_NONE;
}

int bind_snapshot(PyObject *module)
{
    static PyMethodDef functions[] = {
        {"calibrate", py_calibrate, METH_NOARGS, NULL},
        {"attach", py_attach, METH_O, NULL},
        {"inspect", py_inspect, METH_O, NULL},
        {"postpone_thread", py_postpone_thread, METH_VARARGS, NULL},
        {"start_postponed", py_start_postponed, METH_NOARGS, NULL},
        {"snapshot", py_snapshot, METH_VARARGS, NULL},
        {"become_snapshot", py_become_snapshot, METH_NOARGS, NULL},
        {"fork_unnoticed", py_fork_unnoticed, METH_O, NULL},
        {"survey_pages", py_survey_pages, METH_NOARGS, NULL},
        {"unshare_hot_pages", py_unshare_hot_pages, METH_NOARGS, NULL},
        {"copy_ahead", py_copy_ahead, METH_O, NULL},
        {"logbook", py_logbook, METH_NOARGS, NULL},
        {"set_watchdog", py_set_watchdog, METH_O, NULL},
        {0},
    };
    return PyModule_AddFunctions(module, functions);
}
