/* What Python's own library does not offer about processes, files and the GPU's driver. */
#include "runtime/bindings/module.h"

#include "protocol/ending.h"
#include "protocol/procfs.h"
#include "runtime/os/c_random.h"
#include "runtime/os/cuda_start.h"
#include "runtime/os/hidden_cards.h"
#include "runtime/os/holders.h"
#include "runtime/os/library.h"
#include "runtime/os/thread_pools.h"
#include "runtime/snapshot/descriptors.h"
#include "runtime/snapshot/spare.h"

#include <string.h>
#include <sys/mman.h>
#include <sys/syscall.h>
#include <unistd.h>

static PyObject *py_cuda_is_initialised(PyObject *Py_UNUSED(module), PyObject *Py_UNUSED(nothing))
{
    return PyBool_FromLong(cuda_is_initialised());
}

static PyObject *py_driver_path(PyObject *Py_UNUSED(module), PyObject *Py_UNUSED(nothing))
{
    const char *path = cards_driver_path();
    return path ? PyUnicode_DecodeFSDefault(path) : Py_NewRef(Py_None);
}

static PyObject *py_hide_cards(PyObject *Py_UNUSED(module), PyObject *argument)
{
    PyObject *path;
    if (!PyUnicode_FSConverter(argument, &path))
        return NULL;
    bool are_hidden = cards_hide(PyBytes_AsString(path));
    Py_DECREF(path);
    return PyBool_FromLong(are_hidden);
}

static PyObject *py_show_cards(PyObject *Py_UNUSED(module), PyObject *Py_UNUSED(nothing))
{
    cards_show();
    Py_RETURN_NONE;
}

static PyObject *holders_to_tuple(const struct holder *holders, size_t count)
{
    bool is_wsl = false;
    PyObject *pids = PyList_New((Py_ssize_t)count);
    for (size_t i = 0; pids && i < count; i++) {
        if (holders[i].file == DEVICE_FILE_WSL)
            is_wsl = true;
        PyObject *pid = PyLong_FromLong(holders[i].pid);
        if (!pid || PyList_SetItem(pids, (Py_ssize_t)i, pid) < 0)
            Py_CLEAR(pids);
    }
    return pids ? Py_BuildValue("NN", pids, PyBool_FromLong(is_wsl)) : NULL;
}

static PyObject *py_device_holders(PyObject *Py_UNUSED(module), PyObject *Py_UNUSED(nothing))
{
    struct buffer found = {0};
    PyThreadState *thread = PyEval_SaveThread();
    bool is_listed = holders_find(&found);
    PyEval_RestoreThread(thread);
    PyObject *result;
    if (!is_listed)
        result = PyErr_SetFromErrnoWithFilename(PyExc_OSError, "/proc");
    else if (found.failed)
        result = PyErr_NoMemory();
    else
        result =
            holders_to_tuple((const struct holder *)found.data, found.size / sizeof(struct holder));
    buffer_free(&found);
    return result;
}

static PyObject *py_memory_file(PyObject *Py_UNUSED(module), PyObject *Py_UNUSED(nothing))
{
    int file = memfd_create("afresh", MFD_CLOEXEC);
    return file < 0 ? PyErr_SetFromErrno(PyExc_OSError) : PyLong_FromLong(file);
}

static PyObject *py_process_file(PyObject *Py_UNUSED(module), PyObject *arguments)
{
    pid_t pid;
    if (!PyArg_ParseTuple(arguments, "i", &pid))
        return NULL;
    long file = syscall(SYS_pidfd_open, pid, 0);
    return file < 0 ? PyErr_SetFromErrno(PyExc_OSError) : PyLong_FromLong(file);
}

static PyObject *py_flush_c_files(PyObject *Py_UNUSED(module), PyObject *Py_UNUSED(nothing))
{
    fflush(NULL);
    Py_RETURN_NONE;
}

static void list_if_written(int descriptor, void *list)
{
    if (*(PyObject **)list && descriptor_is_written_file(descriptor))
        append_new(list, PyLong_FromLong(descriptor));
}

static PyObject *py_written_files(PyObject *Py_UNUSED(module), PyObject *Py_UNUSED(nothing))
{
    PyObject *list = PyList_New(0);
    spare_release(); /* with no descriptor to read /proc, it would find none */
    procfs_each_descriptor(list_if_written, &list);
    spare_restock();
    return list;
}

static PyObject *py_describe_ending(PyObject *Py_UNUSED(module), PyObject *arguments)
{
    int signal, code, oom, hang;
    if (!PyArg_ParseTuple(arguments, "iipp", &signal, &code, &oom, &hang))
        return NULL;
    return PyUnicode_FromString(ending_words((struct ending){signal, code, oom, hang}).text);
}

static PyObject *py_pool_sizes(PyObject *Py_UNUSED(module), PyObject *Py_UNUSED(nothing))
{
    struct thread_pool pools[THREAD_POOL_LIMIT];
    size_t count = thread_pools_find(pools);
    PyObject *sizes = PyList_New(0);
    for (size_t i = 0; sizes && i < count; i++)
        append_new(&sizes, Py_BuildValue("yi", pools[i].library, pools[i].get_threads()));
    return sizes;
}

static PyObject *py_set_pool_size(PyObject *Py_UNUSED(module), PyObject *arguments)
{
    const char *library;
    int threads;
    if (!PyArg_ParseTuple(arguments, "yi", &library, &threads))
        return NULL;
    struct thread_pool pools[THREAD_POOL_LIMIT];
    for (size_t i = thread_pools_find(pools); i--;)
        if (!strcmp(pools[i].library, library))
            pools[i].set_threads(threads);
    Py_RETURN_NONE;
}

static PyObject *py_thread_storage(PyObject *Py_UNUSED(module), PyObject *number)
{
    void *handle = PyLong_AsVoidPtr(number);
    if (PyErr_Occurred())
        return NULL;
    struct span storage = library_thread_storage(handle);
    return Py_BuildValue("KK", (unsigned long long)storage.address,
                         (unsigned long long)storage.size);
}

static PyObject *py_c_random(PyObject *Py_UNUSED(module), PyObject *Py_UNUSED(nothing))
{
    struct c_random state = c_random_read();
    return PyBytes_FromStringAndSize((const char *)&state, sizeof state);
}

static PyObject *py_set_c_random(PyObject *Py_UNUSED(module), PyObject *saved)
{
    struct c_random state;
    if (PyBytes_Size(saved) != sizeof state)
        return PyErr_Format(PyExc_ValueError, "this is not what c_random() gave");
    memcpy(&state, PyBytes_AsString(saved), sizeof state);
    c_random_write(state);
    Py_RETURN_NONE;
}

int bind_system(PyObject *module)
{
    static PyMethodDef functions[] = {
        {"device_holders", py_device_holders, METH_NOARGS, NULL},
        {"cuda_is_initialised", py_cuda_is_initialised, METH_NOARGS, NULL},
        {"driver_path", py_driver_path, METH_NOARGS, NULL},
        {"hide_cards", py_hide_cards, METH_O, NULL},
        {"show_cards", py_show_cards, METH_NOARGS, NULL},
        {"memory_file", py_memory_file, METH_NOARGS, NULL},
        {"process_file", py_process_file, METH_VARARGS, NULL},
        {"flush_c_files", py_flush_c_files, METH_NOARGS, NULL},
        {"written_files", py_written_files, METH_NOARGS, NULL},
        {"pool_sizes", py_pool_sizes, METH_NOARGS, NULL},
        {"set_pool_size", py_set_pool_size, METH_VARARGS, NULL},
        {"thread_storage", py_thread_storage, METH_O, NULL},
        {"describe_ending", py_describe_ending, METH_VARARGS, NULL},
        {"c_random", py_c_random, METH_NOARGS, NULL},
        {"set_c_random", py_set_c_random, METH_O, NULL},
        {0},
    };
    c_random_locate();
    return PyModule_AddFunctions(module, functions);
}
