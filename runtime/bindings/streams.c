/* Text for the output pipes. */
#include "runtime/bindings/channel.h"

#include "protocol/channel.h"
#include "runtime/os/ring_writer.h"

#include <poll.h>
#include <pthread.h>
#include <sys/ioctl.h>
#include <unistd.h>

enum {
    SHORT_TEXT = 4096, /* the system calls are a small part of what longer text costs */
    RING_PAYS = 1024,  /* so many writes to a pipe take much longer than asking for the ring */
};

/* stdout and stderr, and what tells whether a writer is the running cell. Never released. */
static struct {
    PyObject *streams[2];
    int pipes[2];
    PyObject *get_parent, *latest, *otherwise;
    pthread_t thread;
    int writes_before_ring; /* 0 while the ring is in use */
} output = {.writes_before_ring = RING_PAYS};

/* Two pipes have no order between them, so the kernel must have read one before the other fills. */
static bool wait_until_read(int pipe)
{
    int unread = 0;
    if (ioctl(pipe, FIONREAD, &unread) != 0 || unread == 0)
        return true;
    PyObject *answer = bindings_call_kernel(&(struct frame){.type = FRAME_SYNC}, -1);
    Py_XDECREF(answer);
    return answer != NULL;
}

/* The GIL keeps each thread's text whole, but a thread may be the reader of a redirected stream. */
static ssize_t write_some(enum stream stream, struct bytes text)
{
    int pipe = output.pipes[stream];
    PyThreadState *thread = ring_writer_is_kernels_pipe(pipe, stream) ? NULL : PyEval_SaveThread();
    ssize_t written = write(pipe, text.data, text.size);
    if (written < 0 && errno == EAGAIN) { /* some child made the shared pipe non-blocking */
        poll(&(struct pollfd){pipe, POLLOUT, 0}, 1, -1);
        written = 0;
    }
    if (thread)
        PyEval_RestoreThread(thread);
    return written;
}

static bool write_all(enum stream stream, struct bytes text)
{
    while (text.size > 0) {
        ssize_t written = write_some(stream, text);
        if (written > 0)
            text = (struct bytes){text.data + written, text.size - (size_t)written};
        if (written >= 0)
            errno = EINTR; /* a signal that comes part of the way through gives no error */
        if (text.size > 0 && !bindings_should_retry())
            return false;
    }
    return true;
}

static bool write_to_pipe(enum stream stream, struct bytes text)
{
    return wait_until_read(output.pipes[stream == STREAM_OUT ? STREAM_ERR : STREAM_OUT]) &&
           write_all(stream, text);
}

/* Only an interrupt is an error, since the pipe will do. */
static bool ask_for_ring(enum stream stream)
{
    struct bytes named = {&(char){(char)stream}, 1};
    int file;
    if (bindings_fetch_descriptor(&(struct frame){FRAME_RING, getpid(), &named, 1}, &file))
        ring_writer_adopt(file, stream, output.pipes[stream]);
    else if (PyErr_ExceptionMatches(PyExc_OSError))
        PyErr_Clear();
    return !PyErr_Occurred();
}

static bool write_short(enum stream stream, struct bytes text)
{
    if (output.writes_before_ring > 0) {
        if (--output.writes_before_ring > 0)
            return write_to_pipe(stream, text);
        if (!ask_for_ring(stream))
            return false;
    }
    if (ring_writer_append(stream, output.pipes[stream], text))
        return true;
    output.writes_before_ring = RING_PAYS;
    return write_to_pipe(stream, text);
}

static enum stream stream_of(PyObject *object)
{
    return object == output.streams[STREAM_ERR] ? STREAM_ERR : STREAM_OUT;
}

static PyObject *write_text(PyObject *object, PyObject *text, bool is_cells)
{
    if (!PyUnicode_CheckExact(text) && !PyUnicode_Check(text))
        return PyErr_Format(PyExc_TypeError, "write() argument must be str, not %R", Py_TYPE(text));
    enum stream stream = stream_of(object);
    Py_ssize_t length = PyUnicode_GetLength(text), size;
    if (is_cells && length <= SHORT_TEXT) {
        const char *utf8 = PyUnicode_AsUTF8AndSize(text, &size);
        if (utf8)
            return write_short(stream, (struct bytes){utf8, (size_t)size})
                       ? PyLong_FromSsize_t(length)
                       : NULL;
        PyErr_Clear(); /* a lone surrogate */
    }
    PyObject *encoded = PyUnicode_AsEncodedString(text, NULL, "backslashreplace");
    bool written = encoded && write_to_pipe(stream, (struct bytes){PyBytes_AsString(encoded),
                                                                   (size_t)PyBytes_Size(encoded)});
    Py_XDECREF(encoded);
    return written ? PyLong_FromSsize_t(length) : NULL;
}

/* print() comes here twice a line, so a cell's own text runs no Python on its way. */
static PyObject *write_method(PyObject *stream, PyObject *text)
{
    PyObject *parent = PyObject_CallNoArgs(output.get_parent);
    if (!parent)
        return NULL;
    bool is_cells =
        parent == PyList_GetItem(output.latest, 0) && pthread_equal(pthread_self(), output.thread);
    Py_DECREF(parent);
    return is_cells ? write_text(stream, text, true)
                    : PyObject_CallFunctionObjArgs(output.otherwise, stream, text, NULL);
}

static PyObject *py_write_text(PyObject *Py_UNUSED(module), PyObject *arguments)
{
    PyObject *stream, *text;
    return PyArg_ParseTuple(arguments, "OO", &stream, &text) ? write_text(stream, text, false)
                                                             : NULL;
}

static PyObject *py_lend_descriptor(PyObject *Py_UNUSED(module), PyObject *object)
{
    enum stream stream = stream_of(object);
    ring_writer_lend(output.pipes[stream], stream);
    return PyLong_FromLong(output.pipes[stream]);
}

static PyObject *py_expect_redirection(PyObject *Py_UNUSED(module), PyObject *Py_UNUSED(nothing))
{
    ring_writer_expect_redirection();
    Py_RETURN_NONE;
}

static PyObject *py_open_streams(PyObject *Py_UNUSED(module), PyObject *arguments)
{
    static PyMethodDef method = {"write", write_method, METH_O, NULL};
    if (!PyArg_ParseTuple(arguments, "(OO)(ii)OO!O", &output.streams[0], &output.streams[1],
                          &output.pipes[0], &output.pipes[1], &output.get_parent, &PyList_Type,
                          &output.latest, &output.otherwise))
        return NULL;
    Py_INCREF(arguments);
    output.thread = pthread_self();
    return PyDescr_NewMethod(Py_TYPE(output.streams[0]), &method);
}

int bind_streams(PyObject *module)
{
    static PyMethodDef functions[] = {
        {"open_streams", py_open_streams, METH_VARARGS, NULL},
        {"write_text", py_write_text, METH_VARARGS, NULL},
        {"lend_descriptor", py_lend_descriptor, METH_O, NULL},
        {"expect_redirection", py_expect_redirection, METH_NOARGS, NULL},
        {0},
    };
    return PyModule_AddFunctions(module, functions);
}
