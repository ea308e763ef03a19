/* Where a buffer lies, and the files that are mapped there. */
#include "runtime/bindings/module.h"

#include "protocol/procfs.h"
#include "runtime/snapshot/spare.h"

#include <sys/mman.h>

/* Part of the stable ABI since 3.11, and the same in 3.10, whose limited headers leave it out. */
struct exported {
    void *start;
    PyObject *exporter;
    Py_ssize_t size, item_size;
    int readonly, dimensions;
    char *format;
    Py_ssize_t *shape, *strides, *suboffsets;
    void *internal;
};
enum { WITH_STRIDES = 0x18 };
int get_buffer(PyObject *object, struct exported *view, int flags) __asm__("PyObject_GetBuffer");
void release_buffer(struct exported *view) __asm__("PyBuffer_Release");

static PyObject *py_buffer_address(PyObject *Py_UNUSED(module), PyObject *object)
{
    struct exported view;
    if (get_buffer(object, &view, WITH_STRIDES) < 0)
        return NULL;
    PyObject *address = PyLong_FromVoidPtr(view.start);
    release_buffer(&view);
    return address;
}

static void list_if_of_a_file(const struct mapping *mapping, void *list)
{
    if (!mapping->inode || !*(PyObject **)list)
        return;
    PyObject *entry = Py_BuildValue(
        "KKKKs#O&", (unsigned long long)mapping->start, (unsigned long long)mapping->end,
        (unsigned long long)mapping->offset, (unsigned long long)mapping->inode,
        mapping->permissions, (Py_ssize_t)strlen("rw-p"), PyUnicode_DecodeFSDefault, mapping->path);
    append_new(list, entry);
}

static PyObject *py_file_mappings(PyObject *Py_UNUSED(module), PyObject *Py_UNUSED(nothing))
{
    PyObject *list = PyList_New(0);
    spare_release(); /* with no descriptor to read /proc, it would find none */
    procfs_each_mapping(list_if_of_a_file, &list);
    spare_restock();
    return list;
}

static void unmap(PyObject *owner)
{
    munmap(PyCapsule_GetPointer(owner, NULL), (size_t)PyCapsule_GetContext(owner));
}

PyObject *own_mapping(void *start, size_t size)
{
    PyObject *owner = PyCapsule_New(start, NULL, unmap);
    if (owner)
        PyCapsule_SetContext(owner, (void *)size);
    else
        munmap(start, size);
    return owner;
}

static PyObject *py_map_file(PyObject *Py_UNUSED(module), PyObject *arguments)
{
    int descriptor, writable;
    long long offset;
    Py_ssize_t size;
    if (!PyArg_ParseTuple(arguments, "iLnp", &descriptor, &offset, &size, &writable))
        return NULL;
    int protection = PROT_READ | (writable ? PROT_WRITE : 0);
    void *start = mmap(NULL, (size_t)size, protection, MAP_SHARED, descriptor, (off_t)offset);
    if (start == MAP_FAILED)
        return PyErr_SetFromErrno(PyExc_OSError);
    return Py_BuildValue("NN", own_mapping(start, (size_t)size), PyLong_FromVoidPtr(start));
}

int bind_buffers(PyObject *module)
{
    static PyMethodDef functions[] = {
        {"buffer_address", py_buffer_address, METH_O, NULL},
        {"file_mappings", py_file_mappings, METH_NOARGS, NULL},
        {"map_file", py_map_file, METH_VARARGS, NULL},
        {0},
    };
    return PyModule_AddFunctions(module, functions);
}
