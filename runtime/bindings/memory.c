/* Change detection and transfer of bulk memory. Spans are packed pairs of 64-bit numbers. */
#include "runtime/bindings/module.h"

#include "protocol/channel.h"
#include "runtime/memory/dirty_pages.h"
#include "runtime/memory/forked.h"
#include "runtime/memory/readable.h"
#include "runtime/memory/spans.h"
#include "runtime/memory/transfer.h"

enum { WORTH_A_LOOK = 64 << 10 }; /* less is hashed sooner than its pages are looked up */

static int to_spans(PyObject *object, void *spans)
{
    char *data;
    Py_ssize_t size;
    if (PyBytes_AsStringAndSize(object, &data, &size) < 0)
        return 0;
    *(struct spans *)spans = spans_in((struct bytes){data, (size_t)size});
    return 1;
}

static PyObject *py_suspect_spans(PyObject *Py_UNUSED(module), PyObject *packed)
{
    struct spans regions;
    if (!to_spans(packed, &regions))
        return NULL;
    struct buffer unchanged = {0}, chunks = {0};
    dirty_pages_unchanged(&unchanged);
    spans_cut(regions, spans_in(buffer_bytes(&unchanged)), &chunks);
    buffer_free(&unchanged);
    return bytes_from_buffer(&chunks);
}

static bool is_shared(struct forked *forked, struct span span)
{
    return forked && span.size >= WORTH_A_LOOK && forked_shares(forked, span);
}

static PyObject *py_unshared_spans(PyObject *Py_UNUSED(module), PyObject *packed)
{
    struct spans spans;
    if (!to_spans(packed, &spans))
        return NULL;
    struct forked *forked = forked_new(NO_DESCRIPTOR, false);
    struct buffer unshared = {0};
    for (size_t at = 0, end; at < spans.count; at = end) {
        /* An array's chunks are asked about together first, since most arrays are untouched. */
        struct span run = spans.items[at];
        for (end = at + 1; end < spans.count && spans.items[end].address == run.address + run.size;)
            run.size += spans.items[end++].size;
        if (end > at + 1 && is_shared(forked, run))
            continue;
        for (; at < end; at++)
            if (!is_shared(forked, spans.items[at]))
                buffer_append(&unshared, &spans.items[at], sizeof run);
    }
    forked_free(forked);
    return bytes_from_buffer(&unshared);
}

static PyObject *py_hash_spans(PyObject *Py_UNUSED(module), PyObject *packed)
{
    struct spans spans;
    if (!to_spans(packed, &spans))
        return NULL;
    PyObject *digests = PyBytes_FromStringAndSize(NULL, (Py_ssize_t)(spans.count * DIGEST_SIZE));
    for (size_t i = 0; digests && i < spans.count; i++) {
        spans_hash((struct spans){spans.items + i, 1}, PyBytes_AsString(digests) + i * DIGEST_SIZE);
        if (PyErr_CheckSignals() < 0)
            Py_CLEAR(digests);
    }
    return digests;
}

static PyObject *py_digest(PyObject *Py_UNUSED(module), PyObject *data)
{
    PyObject *bytes = PyBytes_FromObject(data); /* the limited API can read no other buffer */
    if (!bytes)
        return NULL;
    char digest[DIGEST_SIZE];
    struct span whole = {(uintptr_t)PyBytes_AsString(bytes), (uint64_t)PyBytes_Size(bytes)};
    spans_hash((struct spans){&whole, 1}, digest);
    Py_DECREF(bytes);
    return PyBytes_FromStringAndSize(digest, sizeof digest);
}

static PyObject *py_differing_spans(PyObject *Py_UNUSED(module), PyObject *arguments)
{
    struct spans spans;
    const char *ours, *theirs;
    Py_ssize_t our_size, their_size;
    if (!PyArg_ParseTuple(arguments, "O&y#y#", to_spans, &spans, &ours, &our_size, &theirs,
                          &their_size))
        return NULL;
    if (our_size != their_size || (size_t)our_size != spans.count * DIGEST_SIZE)
        return PyErr_Format(PyExc_ValueError, "there must be two digests for each span");
    struct buffer differing = {0};
    spans_compare(spans, ours, theirs, &differing);
    return bytes_from_buffer(&differing);
}

static PyObject *py_make_lanes(PyObject *Py_UNUSED(module), PyObject *packed)
{
    struct spans spans;
    if (!to_spans(packed, &spans))
        return NULL;
    size_t wanted = transfer_pipes_for(spans_size(spans));
    PyObject *pipes = PyList_New(0);
    for (int ends[2]; pipes && (size_t)PyList_Size(pipes) < wanted && transfer_pipe(ends);)
        append_new(&pipes, Py_BuildValue("ii", ends[0], ends[1]));
    return pipes;
}

static PyObject *py_want_huge_pages(PyObject *Py_UNUSED(module), PyObject *packed)
{
    struct spans spans;
    if (!to_spans(packed, &spans))
        return NULL;
    transfer_want_huge_pages(spans);
    Py_RETURN_NONE;
}

/* Keeps the GIL, so that no other thread can free or change an array while it is on its way. */
static PyObject *py_transfer_spans(PyObject *Py_UNUSED(module), PyObject *arguments)
{
    PyObject *given, *on_sent = NULL;
    unsigned long long step = 0;
    struct spans spans;
    if (!PyArg_ParseTuple(arguments, "O!O&|KO", &PyList_Type, &given, to_spans, &spans, &step,
                          &on_sent))
        return NULL;
    int lanes[MOST_LANES];
    size_t count = (size_t)PyList_Size(given);
    if (!count || count > MOST_LANES)
        return PyErr_Format(PyExc_ValueError, "there must be from 1 to %d lanes", MOST_LANES);
    for (size_t i = 0; i < count; i++)
        lanes[i] = (int)PyLong_AsLong(PyList_GetItem(given, (Py_ssize_t)i));
    struct transfer transfer;
    transfer_begin(&transfer, lanes, count, spans);
    while (!PyErr_Occurred() && !transfer_is_done(&transfer)) {
        uint64_t until = transfer.sent + step;
        errno = on_sent ? transfer_send(&transfer, until) : transfer_receive(&transfer);
        if (errno && errno != EINTR)
            return PyErr_SetFromErrno(PyExc_OSError);
        if (PyErr_CheckSignals() == 0 && on_sent && transfer.sent >= until)
            Py_XDECREF(PyObject_CallFunction(on_sent, "K", (unsigned long long)transfer.sent));
    }
    return PyErr_Occurred() ? NULL : Py_NewRef(Py_None);
}

static PyObject *py_scatter(PyObject *Py_UNUSED(module), PyObject *arguments)
{
    unsigned long long address;
    struct spans spans;
    if (!PyArg_ParseTuple(arguments, "KO&", &address, to_spans, &spans))
        return NULL;
    for (size_t i = 0; i < spans.count; address += spans.items[i++].size)
        memcpy((void *)spans.items[i].address, (const void *)address, spans.items[i].size);
    Py_RETURN_NONE;
}

static PyObject *py_readable_spans(PyObject *Py_UNUSED(module), PyObject *Py_UNUSED(nothing))
{
    struct buffer readable = {0};
    readable_list(&readable);
    return bytes_from_buffer(&readable);
}

static PyObject *py_is_unmapped(PyObject *Py_UNUSED(module), PyObject *number)
{
    uintptr_t address = (uintptr_t)PyLong_AsVoidPtr(number);
    return PyErr_Occurred() ? NULL : PyBool_FromLong(readable_is_gap(address));
}

static PyObject *py_spans_cover(PyObject *Py_UNUSED(module), PyObject *arguments)
{
    struct spans sorted;
    unsigned long long address, size;
    if (!PyArg_ParseTuple(arguments, "O&KK", to_spans, &sorted, &address, &size))
        return NULL;
    return PyBool_FromLong(spans_cover(sorted, (struct span){address, size}));
}

static PyObject *py_spans_size(PyObject *Py_UNUSED(module), PyObject *packed)
{
    struct spans spans;
    if (!to_spans(packed, &spans))
        return NULL;
    return PyLong_FromUnsignedLongLong(spans_size(spans));
}

int bind_memory(PyObject *module)
{
    static PyMethodDef functions[] = {
        {"suspect_spans", py_suspect_spans, METH_O, NULL},
        {"unshared_spans", py_unshared_spans, METH_O, NULL},
        {"hash_spans", py_hash_spans, METH_O, NULL},
        {"digest", py_digest, METH_O, NULL},
        {"differing_spans", py_differing_spans, METH_VARARGS, NULL},
        {"make_lanes", py_make_lanes, METH_O, NULL},
        {"want_huge_pages", py_want_huge_pages, METH_O, NULL},
        {"transfer_spans", py_transfer_spans, METH_VARARGS, NULL},
        {"scatter", py_scatter, METH_VARARGS, NULL},
        {"readable_spans", py_readable_spans, METH_NOARGS, NULL},
        {"is_unmapped", py_is_unmapped, METH_O, NULL},
        {"spans_cover", py_spans_cover, METH_VARARGS, NULL},
        {"spans_size", py_spans_size, METH_O, NULL},
        {0},
    };
    return PyModule_AddFunctions(module, functions);
}
