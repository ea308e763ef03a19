/* afresh.h. Its calls pass through to a Notebook object, from afresh/compiled/c_cell.py. */
#include "runtime/bindings/device.h"

#include "runtime/afresh/compiled/include/afresh.h"
#include "runtime/device/cudnn.h"
#include "runtime/device/program.h"

#include <stdarg.h>

struct block {
    struct block *next;
    void *memory;
};

static struct cell {
    PyObject *notebook;
    PyThreadState *python; /* main runs without the GIL */
    struct device *device; /* once it is current */
    struct block *blocks;
    bool gpu_failed;
} cell;

static void check_caller(void)
{
    if (program_is_caller())
        return;
    fputs("afresh.h was called from outside the thread that runs main\n", stderr);
    abort();
}

static void enter_python(void)
{
    check_caller();
    PyEval_RestoreThread(cell.python);
}

/* Ends the cell if an exception is set. */
static void leave_python(void)
{
    bool raised = PyErr_Occurred();
    cell.python = PyEval_SaveThread();
    if (raised)
        program_abandon();
}

static _Noreturn void end_with_failure(void)
{
    enter_python();
    bindings_raise_failure();
    cell.python = PyEval_SaveThread();
    program_abandon();
}

static void require(bool succeeded)
{
    if (!succeeded)
        end_with_failure();
}

/* The notebook keeps the array, and the bytes that hold its shape and strides. */
static afresh_array leave_with_array(PyObject *answer)
{
    afresh_array array = {0};
    unsigned long long address = 0;
    long long size = 0;
    int type = 0;
    const char *dimensions = NULL;
    Py_ssize_t length = 0;
    if (answer && PyArg_ParseTuple(answer, "KiLy#", &address, &type, &size, &dimensions, &length)) {
        int ndim = (int)((size_t)length / (2 * sizeof(int64_t)));
        const int64_t *shape = (const int64_t *)dimensions;
        array = (afresh_array){
            (void *)(uintptr_t)address, (afresh_type)type, ndim, size, shape, shape + ndim};
    }
    Py_XDECREF(answer);
    leave_python();
    return array;
}

afresh_array afresh_get(const char *name, afresh_type type, int flags)
{
    if (flags & AFRESH_GPU)
        afresh_stream();
    enter_python();
    return leave_with_array(PyObject_CallMethod(cell.notebook, "array", "sii", name, type, flags));
}

afresh_array afresh_new(const char *name, afresh_type type, int ndim, const int64_t *shape)
{
    if (ndim < 0 || ndim > 32 || (ndim && !shape))
        afresh_fail("afresh_new needs a shape of 0 to 32 dimensions");
    enter_python();
    return leave_with_array(PyObject_CallMethod(cell.notebook, "new", "siy#", name, type,
                                                ndim ? (const char *)shape : "",
                                                (Py_ssize_t)ndim * (Py_ssize_t)sizeof *shape));
}

int64_t afresh_get_int(const char *name)
{
    enter_python();
    PyObject *answer = PyObject_CallMethod(cell.notebook, "integer", "s", name);
    int64_t value = answer ? PyLong_AsLongLong(answer) : 0;
    Py_XDECREF(answer);
    leave_python();
    return value;
}

double afresh_get_double(const char *name)
{
    enter_python();
    PyObject *answer = PyObject_CallMethod(cell.notebook, "real", "s", name);
    double value = answer ? PyFloat_AsDouble(answer) : 0;
    Py_XDECREF(answer);
    leave_python();
    return value;
}

void afresh_set_int(const char *name, int64_t value)
{
    enter_python();
    Py_XDECREF(PyObject_CallMethod(cell.notebook, "set", "sL", name, (long long)value));
    leave_python();
}

void afresh_set_double(const char *name, double value)
{
    enter_python();
    Py_XDECREF(PyObject_CallMethod(cell.notebook, "set", "sd", name, value));
    leave_python();
}

void afresh_fail(const char *format, ...)
{
    char message[sizeof failure_last()->message];
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(message, sizeof message, format, arguments);
    va_end(arguments);
    failure_set("%s", message);
    end_with_failure();
}

bool afresh_interrupted(void)
{
    return program_is_interrupted();
}

static struct device *gpu(void)
{
    check_caller();
    if (!cell.device) {
        int ordinal = 0;
        enter_python();
        PyObject *answer = PyObject_CallMethod(cell.notebook, "choose_gpu", NULL);
        if (answer)
            PyArg_Parse(answer, "i", &ordinal);
        Py_XDECREF(answer);
        leave_python();
        struct device *device = device_open(ordinal);
        require(device && device_enter(device));
        cell.device = device;
    }
    return cell.device;
}

struct CUstream_st *afresh_stream(void)
{
    return device_stream(gpu());
}

struct cudnnContext *afresh_cudnn(void)
{
    struct device *device = gpu();
    enter_python();
    Py_XDECREF(PyObject_CallMethod(cell.notebook, "load_cudnn", NULL));
    leave_python();
    cudnnHandle_t handle = cudnn_handle(device);
    require(handle);
    return handle;
}

void *afresh_gpu_alloc(size_t bytes)
{
    void *memory = device_allocate(gpu(), bytes);
    require(memory);
    struct block *block = malloc(sizeof *block);
    if (!block) {
        device_free(cell.device, memory);
        failure_out_of_ram();
        end_with_failure();
    }
    *block = (struct block){cell.blocks, memory};
    cell.blocks = block;
    return memory;
}

static void free_block(struct block **link)
{
    struct block *block = *link;
    *link = block->next;
    device_free(cell.device, block->memory);
    free(block);
}

void afresh_gpu_free(void *memory)
{
    check_caller();
    struct block **link = &cell.blocks;
    while (*link && (*link)->memory != memory)
        link = &(*link)->next;
    if (*link)
        free_block(link);
    else if (memory)
        afresh_fail("could not free %p: it is not a live result of afresh_gpu_alloc", memory);
}

void afresh_upload(void *device, const void *host, size_t bytes)
{
    struct CUstream_st *stream = afresh_stream();
    require(device_upload(gpu(), device, host, bytes, stream) && stream_synchronize(gpu(), stream));
}

void afresh_download(void *host, const void *device, size_t bytes)
{
    struct CUstream_st *stream = afresh_stream();
    require(device_download(gpu(), host, device, bytes, stream) &&
            stream_synchronize(gpu(), stream));
}

static void finish(void)
{
    if (!cell.device)
        return;
    cell.gpu_failed = !device_synchronize(cell.device);
    while (cell.blocks)
        free_block(&cell.blocks);
    device_leave();
}

static PyObject *run_cell(PyObject *self, PyObject *arguments)
{
    (void)self;
    const char *file, *own_libraries;
    int has_threads, status = 0;
    PyObject *notebook;
    if (!PyArg_ParseTuple(arguments, "yypO", &file, &own_libraries, &has_threads, &notebook))
        return NULL;
    if (cell.notebook)
        return PyErr_Format(PyExc_RuntimeError, "another C cell is running");
    cell = (struct cell){.notebook = notebook};
    cell.python = PyEval_SaveThread();
    struct program program = {file, own_libraries, has_threads};
    enum program_ending ending = program_run(program, finish, &status);
    PyEval_RestoreThread(cell.python);
    cell.notebook = NULL;
    if (ending == PROGRAM_ABANDONED || PyErr_CheckSignals() < 0)
        return NULL;
    if (ending == PROGRAM_INTERRUPTED) {
        PyErr_SetNone(PyExc_KeyboardInterrupt);
        return NULL;
    }
    if (ending == PROGRAM_NOT_LOADED || cell.gpu_failed)
        return bindings_raise_failure();
    return PyLong_FromLong(status);
}

int bind_cell(PyObject *module)
{
    static PyMethodDef functions[] = {{"run_cell", run_cell, METH_VARARGS, NULL}, {0}};
    return PyModule_AddFunctions(module, functions);
}
