/* Saving and loading the container of a state. _native.pyi describes each function. */
#include "runtime/bindings/module.h"

#include "runtime/state/load.h"
#include "runtime/state/save.h"

/* The work runs without the GIL, which is taken again for each report. */
struct reporter {
    PyObject *function;
    PyThreadState *thread;
};

static bool report(void *data, uint64_t done, uint64_t total)
{
    struct reporter *reporter = data;
    PyEval_RestoreThread(reporter->thread);
    PyObject *result = NULL;
    if (!PyErr_Occurred() && PyErr_CheckSignals() == 0)
        result = PyObject_CallFunction(reporter->function, "KK", (unsigned long long)done,
                                       (unsigned long long)total);
    Py_XDECREF(result);
    reporter->thread = PyEval_SaveThread();
    return result != NULL;
}

static PyObject *raise_trouble(const struct trouble *trouble)
{
    if (PyErr_Occurred()) /* in a report */
        return NULL;
    PyObject *arguments =
        Py_BuildValue("iO&", trouble->code, PyUnicode_DecodeFSDefault, trouble->text);
    if (arguments)
        PyErr_SetObject(PyExc_OSError, arguments);
    Py_XDECREF(arguments);
    return NULL;
}

static int to_key(PyObject *object, void *key)
{
    bool is_key = PyBytes_Check(object) && PyBytes_Size(object) == STATE_KEY_SIZE;
    *(const char **)key = is_key ? PyBytes_AsString(object) : NULL;
    return 1;
}

static bool to_source(PyObject *pair, struct source *source)
{
    int is_pickle;
    const char *spans;
    Py_ssize_t size;
    if (!PyArg_ParseTuple(pair, "py#", &is_pickle, &spans, &size))
        return false;
    *source = (struct source){is_pickle ? BLOB_PICKLE : BLOB_DATA,
                              spans_in((struct bytes){spans, (size_t)size})};
    return true;
}

static PyObject *save(struct save_order order, PyObject *function)
{
    struct reporter reporter = {function, PyEval_SaveThread()};
    order.progress = (struct progress){report, &reporter};
    struct trouble trouble;
    uint64_t written = 0;
    bool is_saved = state_save(&order, &written, &trouble);
    PyEval_RestoreThread(reporter.thread);
    return is_saved ? PyLong_FromUnsignedLongLong(written) : raise_trouble(&trouble);
}

static PyObject *py_save_state(PyObject *Py_UNUSED(module), PyObject *arguments)
{
    struct save_order order = {0};
    PyObject *blobs, *function;
    Py_ssize_t description_size;
    if (!PyArg_ParseTuple(arguments, "yO&IO!y#O", &order.path, to_key, &order.key,
                          &order.piece_size, &PyTuple_Type, &blobs, &order.description.data,
                          &description_size, &function))
        return NULL;
    if (!order.key)
        return PyErr_Format(PyExc_ValueError, "a key has %d bytes", STATE_KEY_SIZE);
    order.description.size = (size_t)description_size;
    order.source_count = (size_t)PyTuple_Size(blobs);
    struct source *sources = calloc(order.source_count + 1, sizeof *sources);
    if (!sources)
        return PyErr_NoMemory();
    bool are_valid = true;
    for (size_t i = 0; are_valid && i < order.source_count; i++)
        are_valid = to_source(PyTuple_GetItem(blobs, (Py_ssize_t)i), &sources[i]);
    order.sources = sources;
    PyObject *written = are_valid ? save(order, function) : NULL;
    free(sources);
    return written;
}

static PyObject *take_blobs(struct loaded *loaded)
{
    PyObject *list = PyList_New(0);
    for (size_t i = 0; list && loaded->blobs && i < loaded->manifest.blob_count; i++) {
        struct blob blob = loaded->manifest.blobs[i];
        char *start = loaded->blobs[i];
        loaded->blobs[i] = NULL;
        PyObject *entry =
            Py_BuildValue("NNKN", own_mapping(start, blob.size), PyLong_FromVoidPtr(start),
                          (unsigned long long)blob.size, PyBool_FromLong(blob.kind == BLOB_PICKLE));
        append_new(&list, entry);
    }
    return list;
}

static PyObject *py_load_state(PyObject *Py_UNUSED(module), PyObject *arguments)
{
    struct load_order order = {0};
    struct reporter reporter;
    int depth;
    if (!PyArg_ParseTuple(arguments, "yO&iO", &order.path, to_key, &order.key, &depth,
                          &reporter.function))
        return NULL;
    order.depth = (enum load_depth)depth;
    order.progress = (struct progress){report, &reporter};
    struct loaded loaded;
    struct trouble trouble;
    reporter.thread = PyEval_SaveThread();
    bool is_loaded = state_load(&order, &loaded, &trouble);
    PyEval_RestoreThread(reporter.thread);
    struct bytes description = loaded.manifest.description;
    PyObject *result = is_loaded
                           ? Py_BuildValue("y#NKN", description.data, (Py_ssize_t)description.size,
                                           PyBool_FromLong(loaded.is_signed),
                                           (unsigned long long)manifest_size(&loaded.manifest),
                                           take_blobs(&loaded))
                           : raise_trouble(&trouble);
    loaded_free(&loaded);
    return result;
}

int bind_state(PyObject *module)
{
    static PyMethodDef functions[] = {
        {"save_state", py_save_state, METH_VARARGS, NULL},
        {"load_state", py_load_state, METH_VARARGS, NULL},
        {0},
    };
    static const struct constant constants[] = {
        CONSTANT(STATE_KEY_SIZE),   CONSTANT(LOAD_MANIFEST),
        CONSTANT(LOAD_IF_SIGNED),   CONSTANT(LOAD_ANYONES),
        CONSTANT(TROUBLE_NO_STATE), CONSTANT(TROUBLE_NEWER),
        CONSTANT(TROUBLE_FOREIGN),  {0},
    };
    if (add_constants(module, constants) < 0)
        return -1;
    return PyModule_AddFunctions(module, functions);
}
