/* A guide for one pickler. _native.pyi describes each method. */
#include "runtime/heap/guide.h"

#include "runtime/bindings/census.h"

struct guide_object {
    PyObject ob_base;
    struct guide guide;
    PyObject *census;
    PyObject *take_apart;
};

static struct census *census_of(struct guide_object *self)
{
    return &self->guide.difference->census;
}

static PyObject *py_refer(struct guide_object *self, PyObject *object)
{
    return guide_refer(&self->guide, object);
}

static PyObject *py_reduce(struct guide_object *self, PyObject *object)
{
    int is_ordinary = guide_is_ordinary(&self->guide, object);
    if (is_ordinary)
        return is_ordinary < 0 ? NULL : Py_NewRef(Py_NotImplemented);
    return PyObject_CallFunctionObjArgs(self->take_apart, object, NULL);
}

static PyObject *py_reference(struct guide_object *self, PyObject *object)
{
    size_t number = require_row(census_of(self), object);
    return number ? guide_reference(&self->guide, number) : NULL;
}

static PyObject *py_below(struct guide_object *self, PyObject *object)
{
    size_t number = require_row(census_of(self), object);
    if (!number)
        return NULL;
    struct column found = {0};
    guide_below(&self->guide, number, &found);
    return list_objects(census_of(self), &found);
}

static PyObject *py_take_met(struct guide_object *self, PyObject *Py_UNUSED(nothing))
{
    struct census *census = census_of(self);
    PyObject *met = PyList_New(0);
    for (size_t number; met && (number = numbers_pop(&self->guide.met));) {
        const struct row *row = census_row(census, number);
        uint32_t flags = *census_flags(census, number);
        if (flags & ROW_USERS && PyList_Append(met, row->object) < 0)
            Py_CLEAR(met);
    }
    return met;
}

static PyObject *py_take_sets(struct guide_object *self, PyObject *Py_UNUSED(nothing))
{
    PyObject *sets = self->guide.sets ? PyDict_Values(self->guide.sets) : PyList_New(0);
    Py_CLEAR(self->guide.sets);
    return sets;
}

static PyObject *py_references(struct guide_object *self, PyObject *Py_UNUSED(nothing))
{
    struct census *census = census_of(self);
    struct column references = {0};
    EACH (number, numbers_in(&self->guide.met))
        add_word(census, &references, (uint64_t)reference_to(census, number));
    if (census->failed)
        PyErr_NoMemory();
    return bytes_from_column(&references);
}

static PyObject *py_clear(struct guide_object *self, PyObject *Py_UNUSED(nothing))
{
    PyObject *take_apart = self->take_apart;
    self->take_apart = Py_NewRef(Py_None);
    guide_free(&self->guide);
    Py_XDECREF(take_apart);
    Py_RETURN_NONE;
}

static void destroy(struct guide_object *self)
{
    PyTypeObject *type = Py_TYPE((PyObject *)self);
    guide_free(&self->guide);
    Py_XDECREF(self->take_apart);
    Py_XDECREF(self->census);
    PyObject_Free(self);
    Py_DECREF(type);
}

static PyObject *unless_none(PyObject *function)
{
    return function == Py_None ? NULL : Py_NewRef(function);
}

static PyObject *create(PyTypeObject *type, PyObject *arguments, PyObject *Py_UNUSED(keywords))
{
    PyObject *census, *take_apart = Py_None, *stand_in = Py_None, *on_number = Py_None;
    int purpose;
    if (!PyArg_ParseTuple(arguments, "O!i|OOO", census_type, &census, &purpose, &take_apart,
                          &stand_in, &on_number))
        return NULL;
    struct guide_object *self = (struct guide_object *)PyType_GenericAlloc(type, 0);
    if (!self)
        return NULL;
    self->census = Py_NewRef(census);
    self->take_apart = Py_NewRef(take_apart);
    self->guide = (struct guide){
        .difference = &((struct census_object *)census)->difference,
        .purpose = (enum purpose)purpose,
        .stand_in = unless_none(stand_in),
        .on_number = unless_none(on_number),
    };
    return (PyObject *)self;
}

int bind_guide(PyObject *module)
{
    static PyMethodDef methods[] = {
        {"refer", (PyCFunction)py_refer, METH_O, NULL},
        {"reduce", (PyCFunction)py_reduce, METH_O, NULL},
        {"reference", (PyCFunction)py_reference, METH_O, NULL},
        {"below", (PyCFunction)py_below, METH_O, NULL},
        {"take_met", (PyCFunction)py_take_met, METH_NOARGS, NULL},
        {"take_sets", (PyCFunction)py_take_sets, METH_NOARGS, NULL},
        {"references", (PyCFunction)py_references, METH_NOARGS, NULL},
        {"clear", (PyCFunction)py_clear, METH_NOARGS, NULL},
        {0},
    };
    static PyType_Slot slots[] = {
        {Py_tp_new, create}, {Py_tp_dealloc, destroy}, {Py_tp_methods, methods}, {0}};
    static PyType_Spec specification = {"afresh._native.Guide", sizeof(struct guide_object), 0,
                                        Py_TPFLAGS_DEFAULT, slots};
    static const struct constant constants[] = {
        CONSTANT(PURPOSE_PACK),    CONSTANT(PURPOSE_PROBE),  CONSTANT(PURPOSE_INSPECT),
        CONSTANT(PURPOSE_RECHECK), CONSTANT(PURPOSE_DIGEST), {0},
    };
    PyObject *type = PyType_FromSpec(&specification);
    int result = type ? PyModule_AddObjectRef(module, "Guide", type) : -1;
    Py_XDECREF(type);
    return result < 0 ? -1 : add_constants(module, constants);
}
