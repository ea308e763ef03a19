/* What Python cannot say or do about its own objects: their age, and their read-only fields. */
#include "runtime/bindings/module.h"

#include "runtime/heap/kinds.h"
#include "runtime/heap/reader.h"

#include <dlfcn.h>
#include <structmember.h>

/* Python has exported these unchanged since 3.5, but the limited API's headers leave them out. */
struct allocator {
    void *context;
    void *(*malloc)(void *context, size_t size);
    void *(*calloc)(void *context, size_t count, size_t size);
    void *(*realloc)(void *context, void *block, size_t size);
    void (*free)(void *context, void *block);
};
enum allocator_domain { DOMAIN_OBJECTS = 2 };
PyAPI_FUNC(void) PyMem_GetAllocator(enum allocator_domain domain, struct allocator *allocator);
PyAPI_FUNC(void) PyMem_SetAllocator(enum allocator_domain domain, struct allocator *allocator);

static struct allocator inner;
static enum age age_now = AGE_NEW;
static void *last_noted;

void set_age_of_births(bool is_importing)
{
    age_now = is_importing ? AGE_IMPORT : AGE_NEW;
}

static void *noted(void *block)
{
    births_note((uintptr_t)block, age_now);
    return last_noted = block;
}

static void *noting_malloc(void *context, size_t size)
{
    return noted(inner.malloc(context, size));
}

static void *noting_calloc(void *context, size_t count, size_t size)
{
    return noted(inner.calloc(context, count, size));
}

static void *noting_realloc(void *context, void *block, size_t size)
{
    return noted(inner.realloc(context, block, size));
}

static PyObject *py_note_births(PyObject *Py_UNUSED(module), PyObject *Py_UNUSED(nothing))
{
    if (!inner.malloc) {
        PyMem_GetAllocator(DOMAIN_OBJECTS, &inner);
        PyMem_SetAllocator(DOMAIN_OBJECTS,
                           &(struct allocator){inner.context, noting_malloc, noting_calloc,
                                               noting_realloc, inner.free});
    }
    Py_RETURN_NONE;
}

/* A profiler that hooked the allocator before us takes our hook away when it stops. */
static PyObject *py_is_noting_births(PyObject *Py_UNUSED(module), PyObject *Py_UNUSED(nothing))
{
    last_noted = NULL;
    void *probe = PyObject_Malloc(1);
    bool was_noted = probe && probe == last_noted;
    PyObject_Free(probe);
    return PyBool_FromLong(was_noted);
}

static PyObject *py_age(PyObject *Py_UNUSED(module), PyObject *object)
{
    struct kind kind = {.form = FORM_CLASS, .header = header_size(Py_TYPE(object))};
    return PyLong_FromLong(age_of(object, &kind));
}

static PyObject *py_was_born_at(PyObject *Py_UNUSED(module), PyObject *number)
{
    uintptr_t address = (uintptr_t)PyLong_AsVoidPtr(number);
    bool was_born = false;
    for (uintptr_t header = 0; header <= 2 * (uintptr_t)BIRTH_ALIGNMENT; header += BIRTH_ALIGNMENT)
        was_born |= births_age(address - header) != AGE_HOST;
    return PyErr_Occurred() ? NULL : PyBool_FromLong(was_born);
}

static PyObject *py_weak_target(PyObject *Py_UNUSED(module), PyObject *reference)
{
    if (!PyWeakref_Check(reference))
        return PyErr_Format(PyExc_TypeError, "expected a weak reference or proxy");
    PyObject *target = weak_target(reference);
    return Py_NewRef(Py_REFCNT(target) > 0 ? target : Py_None);
}

static PyObject *py_instance_dict(PyObject *Py_UNUSED(module), PyObject *object)
{
    return PyObject_GenericGetDict(object, NULL);
}

static PyObject *py_set_instance_dict(PyObject *Py_UNUSED(module), PyObject *arguments)
{
    PyObject *object, *dict;
    if (!PyArg_ParseTuple(arguments, "OO", &object, &dict))
        return NULL;
    if (python_minor_version() == 13 && PyType_HasFeature(Py_TYPE(object), MANAGED_DICT) &&
        PyDict_Check(dict)) {
        /* That version's PyObject_GenericSetDict leaves the values inside the object in force. */
        void (*set)(PyObject *, PyObject *) = dlsym(RTLD_DEFAULT, "_PyObject_SetManagedDict");
        if (set) {
            set(object, dict);
            return PyErr_Occurred() ? NULL : Py_NewRef(Py_None);
        }
    }
    return PyObject_GenericSetDict(object, dict, NULL) < 0 ? NULL : Py_NewRef(Py_None);
}

/* Calls `act` on each slot that the object's classes have declared, until one call fails. */
static int each_slot(PyObject *object, PyObject *slots,
                     int (*act)(PyObject **place, const char *name, PyObject *slots))
{
    for (PyTypeObject *type = Py_TYPE(object); PyType_HasFeature(type, Py_TPFLAGS_HEAPTYPE);
         type = PyType_GetSlot(type, Py_tp_base))
        for (const PyMemberDef *at = PyType_GetSlot(type, Py_tp_members); at && at->name; at++)
            if (at->type == T_OBJECT_EX && !at->flags &&
                act((PyObject **)((char *)object + at->offset), at->name, slots) < 0)
                return -1;
    return 0;
}

static int read_slot(PyObject **place, const char *name, PyObject *slots)
{
    bool is_shadowed = *place && PyDict_GetItemString(slots, name);
    return *place && !is_shadowed ? PyDict_SetItemString(slots, name, *place) : 0;
}

static int write_slot(PyObject **place, const char *name, PyObject *slots)
{
    PyObject *old = *place;
    *place = Py_XNewRef(PyDict_GetItemString(slots, name));
    Py_XDECREF(old);
    return 0;
}

static PyObject *py_slots_of(PyObject *Py_UNUSED(module), PyObject *object)
{
    PyObject *slots = PyDict_New();
    if (slots && each_slot(object, slots, read_slot) < 0)
        Py_CLEAR(slots);
    return slots;
}

static PyObject *py_set_slots(PyObject *Py_UNUSED(module), PyObject *arguments)
{
    PyObject *object, *slots;
    if (!PyArg_ParseTuple(arguments, "OO!", &object, &PyDict_Type, &slots))
        return NULL;
    each_slot(object, slots, write_slot);
    Py_RETURN_NONE;
}

static PyObject *py_set_member(PyObject *Py_UNUSED(module), PyObject *arguments)
{
    PyObject *object, *value = NULL;
    PyTypeObject *type;
    const char *name;
    if (!PyArg_ParseTuple(arguments, "O!Os|O", &PyType_Type, &type, &object, &name, &value))
        return NULL;
    const PyMemberDef *member = find_member(type, name);
    if (!member || !PyObject_TypeCheck(object, type))
        return PyErr_Format(PyExc_AttributeError, "%R has no member %s of %R", object, name, type);
    PyMemberDef writable = *member;
    writable.flags &= ~READONLY;
    return PyMember_SetOne((char *)object, &writable, value) < 0 ? NULL : Py_NewRef(Py_None);
}

static PyObject *py_call_after(PyObject *Py_UNUSED(module), PyObject *arguments, PyObject *keywords)
{
    PyObject *listener = PyTuple_GetItem(arguments, 0), *function = PyTuple_GetItem(arguments, 1);
    PyObject *rest = function ? PyTuple_GetSlice(arguments, 2, PY_SSIZE_T_MAX) : NULL;
    PyObject *heard = rest ? PyObject_Call(listener, rest, keywords) : NULL;
    PyObject *result = heard ? PyObject_Call(function, rest, keywords) : NULL;
    Py_XDECREF(heard);
    Py_XDECREF(rest);
    return result;
}

int bind_objects(PyObject *module)
{
    static PyMethodDef functions[] = {
        {"note_births", py_note_births, METH_NOARGS, NULL},
        {"is_noting_births", py_is_noting_births, METH_NOARGS, NULL},
        {"age", py_age, METH_O, NULL},
        {"was_born_at", py_was_born_at, METH_O, NULL},
        {"weak_target", py_weak_target, METH_O, NULL},
        {"instance_dict", py_instance_dict, METH_O, NULL},
        {"set_instance_dict", py_set_instance_dict, METH_VARARGS, NULL},
        {"slots_of", py_slots_of, METH_O, NULL},
        {"set_slots", py_set_slots, METH_VARARGS, NULL},
        {"set_member", py_set_member, METH_VARARGS, NULL},
        {"call_after", (PyCFunction)(void (*)(void))py_call_after, METH_VARARGS | METH_KEYWORDS,
         NULL},
        {0},
    };
    return PyModule_AddFunctions(module, functions);
}
