/* Frames and calls, to the kernel or on any other channel. */
#include "runtime/bindings/channel.h"

#include "protocol/channel.h"
#include "runtime/os/clock.h"
#include "runtime/snapshot/spare.h"

#include <poll.h>
#include <sys/socket.h>
#include <time.h>
#include <unistd.h>

enum { SIGNAL_CHECK_MS = 100 };

bool bindings_should_retry(void)
{
    if (errno == EINTR)
        return PyErr_CheckSignals() == 0;
    PyErr_SetFromErrno(PyExc_OSError);
    return false;
}

static bool use_spares(void)
{
    return errno == EMFILE && spare_release();
}

static bool send_frame(int channel, const struct frame *frame, int descriptor)
{
    bool sent;
    do {
        PyThreadState *thread = PyEval_SaveThread();
        sent = channel_send(channel, frame, descriptor, 0);
        PyEval_RestoreThread(thread);
    } while (!sent && (use_spares() || bindings_should_retry()));
    return sent;
}

static PyObject *frame_to_tuple(struct delivery *delivery)
{
    const struct frame *frame = &delivery->frame;
    PyObject *parts = PyList_New((Py_ssize_t)frame->part_count);
    for (size_t i = 0; parts && i < frame->part_count; i++) {
        PyObject *part =
            PyBytes_FromStringAndSize(frame->parts[i].data, (Py_ssize_t)frame->parts[i].size);
        if (!part || PyList_SetItem(parts, (Py_ssize_t)i, part) < 0)
            Py_CLEAR(parts);
    }
    if (!parts)
        return NULL;
    return Py_BuildValue("iLNi", frame->type, (long long)frame->number, parts,
                         delivery_take_descriptor(delivery));
}

static PyObject *raise_refusal(const struct frame *frame)
{
    errno = (int)frame->number;
    return PyErr_SetFromErrno(PyExc_OSError);
}

static int64_t now_ms(void)
{
    return now_us() / 1000;
}

/* 1 if there is something to receive, 0 at the deadline, or -1 with an exception set. */
static int await_channel(int channel, int64_t deadline)
{
    for (;;) {
        /* An interrupt that lands just before poll does not wake it, so a long wait looks again. */
        int64_t left = deadline - now_ms();
        int64_t slice = left < SIGNAL_CHECK_MS ? left : SIGNAL_CHECK_MS;
        PyThreadState *thread = PyEval_SaveThread();
        int ready = poll(&(struct pollfd){channel, POLLIN, 0}, 1, slice > 0 ? (int)slice : 0);
        PyEval_RestoreThread(thread);
        if (ready > 0 || (ready == 0 && left <= 0))
            return ready;
        if (ready < 0 ? !bindings_should_retry() : PyErr_CheckSignals() < 0)
            return -1;
    }
}

/* None if the time ran out or the channel closed. A negative timeout is none. */
static PyObject *receive_frame(int channel, int timeout_ms)
{
    int64_t deadline = timeout_ms < 0 ? INT64_MAX : now_ms() + timeout_ms;
    for (;;) {
        int ready = await_channel(channel, deadline);
        if (ready <= 0)
            return ready < 0 ? NULL : Py_NewRef(Py_None);
        struct delivery delivery;
        if (channel_needs_descriptor(channel))
            spare_release();
        enum channel_result result = channel_receive(channel, &delivery, MSG_DONTWAIT);
        if (result == CHANNEL_LOST)
            return PyErr_SetFromErrno(PyExc_OSError);
        if (result == CHANNEL_FRAME) {
            PyObject *frame = delivery.frame.type == FRAME_FAILED ? raise_refusal(&delivery.frame)
                                                                  : frame_to_tuple(&delivery);
            delivery_free(&delivery);
            return frame;
        }
        if (result == CHANNEL_CLOSED)
            Py_RETURN_NONE;
    }
}

static PyObject *call(int channel, const struct frame *frame, int timeout_ms)
{
    int ends[2];
    if (!channel_pair(ends) && !(use_spares() && channel_pair(ends))) {
        /* A program that has used up its descriptors must still be able to show the error. */
        if (frame->type != FRAME_PUBLISH && frame->type != FRAME_SYNC)
            return PyErr_SetFromErrno(PyExc_OSError);
        return send_frame(channel, frame, NO_DESCRIPTOR) ? Py_NewRef(Py_None) : NULL;
    }
    bool sent = send_frame(channel, frame, ends[1]);
    close(ends[1]);
    PyObject *answer = sent ? receive_frame(ends[0], timeout_ms) : NULL;
    close(ends[0]);
    spare_restock();
    return answer;
}

PyObject *bindings_call_kernel(const struct frame *frame, int timeout_ms)
{
    return call(INHERITED_CHANNEL, frame, timeout_ms);
}

bool bindings_fetch_descriptor(const struct frame *frame, int *descriptor)
{
    PyObject *answer = bindings_call_kernel(frame, -1);
    bool is_frame = answer && answer != Py_None;
    *descriptor = is_frame ? (int)PyLong_AsLong(PyTuple_GetItem(answer, 3)) : NO_DESCRIPTOR;
    Py_XDECREF(answer);
    return answer != NULL;
}

/* Reads (channel, type, number, tuple of bytes, integer). The frame borrows from `arguments`. */
static bool parse_frame(PyObject *arguments, int *channel, struct frame *frame, int *last)
{
    int type;
    long long number;
    PyObject *tuple;
    if (!PyArg_ParseTuple(arguments, "iiLO!i", channel, &type, &number, &PyTuple_Type, &tuple,
                          last))
        return false;
    Py_ssize_t count = PyTuple_Size(tuple);
    struct bytes *parts = calloc((size_t)count + 1, sizeof *parts);
    if (!parts) {
        PyErr_NoMemory();
        return false;
    }
    *frame = (struct frame){(enum frame_type)type, number, parts, (size_t)count};
    for (Py_ssize_t i = 0, size; i < count; i++) {
        char *data;
        if (PyBytes_AsStringAndSize(PyTuple_GetItem(tuple, i), &data, &size) < 0) {
            frame_free(frame);
            return false;
        }
        parts[i] = (struct bytes){data, (size_t)size};
    }
    if (frame_size(frame) > 0)
        return true;
    PyErr_SetString(PyExc_ValueError, "a message is limited to 1 GiB and 16,000 buffers");
    frame_free(frame);
    return false;
}

static PyObject *py_send(PyObject *Py_UNUSED(module), PyObject *arguments)
{
    struct frame frame;
    int channel, descriptor;
    if (!parse_frame(arguments, &channel, &frame, &descriptor))
        return NULL;
    bool sent = send_frame(channel, &frame, descriptor);
    if (frame.type == FRAME_BEGIN) /* only a context says this, and just before a cell runs */
        spare_keep(true);
    spare_restock();
    frame_free(&frame);
    return sent ? Py_NewRef(Py_None) : NULL;
}

static PyObject *py_call(PyObject *Py_UNUSED(module), PyObject *arguments)
{
    struct frame frame;
    int channel, timeout_ms;
    if (!parse_frame(arguments, &channel, &frame, &timeout_ms))
        return NULL;
    PyObject *answer = call(channel, &frame, timeout_ms);
    frame_free(&frame);
    return answer;
}

static PyObject *py_receive(PyObject *Py_UNUSED(module), PyObject *arguments)
{
    int channel;
    return PyArg_ParseTuple(arguments, "i", &channel) ? receive_frame(channel, -1) : NULL;
}

int bind_channel(PyObject *module)
{
    static PyMethodDef functions[] = {
        {"send", py_send, METH_VARARGS, NULL},
        {"call", py_call, METH_VARARGS, NULL},
        {"receive", py_receive, METH_VARARGS, NULL},
        {0},
    };
    static const char *const names[] = {
#define X(name) "FRAME_" #name,
        FRAME_TYPES(X)
#undef X
    };
    for (int type = 0; type < FRAME_TYPE_COUNT; type++)
        if (PyModule_AddIntConstant(module, names[type], type) < 0)
            return -1;
    if (PyModule_AddIntConstant(module, "CHANNEL", INHERITED_CHANNEL) < 0 ||
        PyModule_AddIntConstant(module, "FROM_STANDBY", FROM_STANDBY) < 0 ||
        PyModule_AddIntConstant(module, "CRASH_LOG", INHERITED_CRASH_LOG) < 0 ||
        PyModule_AddIntConstant(module, "LATER_STDERR", INHERITED_LATER_STDERR) < 0)
        return -1;
    return PyModule_AddFunctions(module, functions);
}
