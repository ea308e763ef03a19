#include "runtime/bindings/module.h"

#include "protocol/bytes.h"
#include "runtime/memory/column.h"

int to_words(PyObject *object, void *words)
{
    bool is_array = PyByteArray_Check(object);
    const char *data = is_array ? PyByteArray_AsString(object) : PyBytes_AsString(object);
    if (!data)
        return 0;
    size_t size = (size_t)(is_array ? PyByteArray_Size(object) : PyBytes_Size(object));
    *(struct words *)words = (struct words){(const uint64_t *)data, size / sizeof(uint64_t)};
    return 1;
}

PyObject *bytes_from_buffer(struct buffer *buffer)
{
    PyObject *bytes = buffer->failed
                          ? PyErr_NoMemory()
                          : PyBytes_FromStringAndSize(buffer->data, (Py_ssize_t)buffer->size);
    buffer_free(buffer);
    return bytes;
}

PyObject *bytes_from_column(struct column *column)
{
    PyObject *bytes =
        PyErr_Occurred() ? NULL : PyBytes_FromStringAndSize(column->data, (Py_ssize_t)column->size);
    column_free(column);
    return bytes;
}

void append_new(PyObject **list, PyObject *item)
{
    if (*list && (!item || PyList_Append(*list, item) < 0))
        Py_CLEAR(*list);
    Py_XDECREF(item);
}

int add_constants(PyObject *module, const struct constant *constants)
{
    for (; constants->name; constants++)
        if (PyModule_AddIntConstant(module, constants->name, constants->value) < 0)
            return -1;
    return 0;
}

PyMODINIT_FUNC PyInit__native(void)
{
    static struct PyModuleDef definition = {
        PyModuleDef_HEAD_INIT,
        .m_name = "afresh._native",
        .m_doc = "Processes, bytes and memory for afresh's workers. _native.pyi documents it.",
        .m_size = -1,
    };
    static int (*const parts[])(PyObject *) = {
        bind_channel, bind_streams,     bind_snapshot, bind_memory,     bind_namespaces,
        bind_objects, bind_sets,        bind_imports,  bind_file_guard, bind_census,
        bind_guide,   bind_device,      bind_cell,     bind_checkpoint, bind_feed,
        bind_changes, bind_environment, bind_system,   bind_buffers,    bind_numbers,
        bind_ledger,  bind_generators,  bind_holders,  bind_forks,      bind_frames,
        bind_state,   bind_murmur,      bind_survey,   bind_classes,    bind_launcher,
    };
    PyObject *module = PyModule_Create(&definition);
    for (size_t i = 0; module && i < COUNT_OF(parts); i++)
        if (parts[i](module) < 0)
            Py_CLEAR(module);
    return module;
}
