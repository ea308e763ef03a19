/*
 * The parts of afresh._native. Its Python interface is documented in afresh/_native.pyi.
 *
 * Only bindings/ and heap/ may include this: the rest is compiled without Python's headers.
 */
#ifndef AFRESH_BINDINGS_MODULE_H
#define AFRESH_BINDINGS_MODULE_H

/*
 * What PY_SSIZE_T_CLEAN did until Python 3.13. Without these, a module built with later headers
 * could not use a "#" format on an earlier Python.
 */
#define PyArg_Parse _PyArg_Parse_SizeT
#define PyArg_ParseTuple _PyArg_ParseTuple_SizeT
#define PyArg_ParseTupleAndKeywords _PyArg_ParseTupleAndKeywords_SizeT
#define PyObject_CallFunction _PyObject_CallFunction_SizeT
#define PyObject_CallMethod _PyObject_CallMethod_SizeT
#define Py_BuildValue _Py_BuildValue_SizeT
#define PY_SSIZE_T_CLEAN
#include <Python.h>

#include <stdbool.h>

/* Not in the limited API's headers. sys.addaudithook would add a call to every id(), for good. */
PyAPI_FUNC(int) PySys_AddAuditHook(int (*hook)(const char *, PyObject *, void *), void *data);

/* Numbers of 64 bits, in memory that a Python object owns. */
struct words {
    const uint64_t *items;
    size_t count;
};

/* A converter for "O&", from bytes or a bytearray. */
int to_words(PyObject *object, void *words);

/* Frees the buffer. A MemoryError if that has failed. */
struct buffer;
PyObject *bytes_from_buffer(struct buffer *buffer);

/* Frees the column. NULL if an exception is set already. */
struct column;
PyObject *bytes_from_column(struct column *column);

/* Takes `item`. If that is NULL or cannot be added, the list is dropped and becomes NULL. */
void append_new(PyObject **list, PyObject *item);

struct constant {
    const char *name;
    long value;
};

#define CONSTANT(enumerator)                                                                       \
    {                                                                                              \
        .name = #enumerator, .value = (enumerator)                                                 \
    }

/* The table ends with one that has no name. Returns -1 with an exception set on failure. */
int add_constants(PyObject *module, const struct constant *constants);

/* An object that unmaps this memory when it is freed. On failure that is done at once. */
PyObject *own_mapping(void *start, size_t size);

/* What is handed out from now on is of this age. */
void set_age_of_births(bool is_importing);

/* Each adds its names to the module, and returns -1 with an exception set if it could not. */
int bind_channel(PyObject *module);
int bind_streams(PyObject *module);
int bind_snapshot(PyObject *module);
int bind_system(PyObject *module);
int bind_memory(PyObject *module);
int bind_namespaces(PyObject *module);
int bind_survey(PyObject *module);
int bind_classes(PyObject *module);
int bind_objects(PyObject *module);
int bind_sets(PyObject *module);
int bind_environment(PyObject *module);
int bind_imports(PyObject *module);
int bind_file_guard(PyObject *module);
int bind_changes(PyObject *module);
int bind_census(PyObject *module);
int bind_guide(PyObject *module);
int bind_device(PyObject *module);
int bind_cell(PyObject *module);
int bind_checkpoint(PyObject *module);
int bind_feed(PyObject *module);
int bind_buffers(PyObject *module);
int bind_numbers(PyObject *module);
int bind_ledger(PyObject *module);
int bind_generators(PyObject *module);
int bind_holders(PyObject *module);
int bind_forks(PyObject *module);
int bind_frames(PyObject *module);
int bind_state(PyObject *module);
int bind_murmur(PyObject *module);
int bind_launcher(PyObject *module);

PyMODINIT_FUNC PyInit__native(void);

#endif
