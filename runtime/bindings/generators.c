/* A generator's frame as Python values, and back. */
#include "runtime/bindings/module.h"

#include "runtime/heap/frames.h"

#include <stddef.h>

static PyObject *py_generator_stage(PyObject *Py_UNUSED(module), PyObject *generator)
{
    struct frame frame;
    return frame_open(generator, &frame) < 0 ? NULL : PyLong_FromLong(frame.stage);
}

static PyObject *value_of(struct slot slot)
{
    if (slot.form == SLOT_NUMBER)
        return PyLong_FromSsize_t(slot.number);
    PyObject *value = slot.object ? slot.object : Py_None;
    Py_IncRef(value);
    return value;
}

static PyObject *read_frame(const struct frame *frame)
{
    struct place place = frame_place(frame);
    size_t size = offsetof(struct place, blocks) + (size_t)place.block_count * sizeof *place.blocks;
    PyObject *forms = PyBytes_FromStringAndSize(NULL, (Py_ssize_t)frame->count);
    PyObject *values = forms ? PyTuple_New((Py_ssize_t)frame->count) : NULL;
    for (size_t i = 0; values && i < frame->count; i++) {
        struct slot slot = frame_slot(frame, i);
        PyBytes_AsString(forms)[i] = (char)slot.form;
        PyObject *value = value_of(slot);
        if (!value || PyTuple_SetItem(values, (Py_ssize_t)i, value) < 0)
            Py_CLEAR(values);
    }
    if (!values) {
        Py_XDECREF(forms);
        return NULL;
    }
    return Py_BuildValue("Ony#NN", frame->globals, (Py_ssize_t)frame->least, (char *)&place,
                         (Py_ssize_t)size, forms, values);
}

static PyObject *py_read_generator(PyObject *Py_UNUSED(module), PyObject *generator)
{
    struct frame frame;
    if (frame_open(generator, &frame) < 0)
        return NULL;
    if (frame.stage > STAGE_SUSPENDED)
        return PyErr_Format(PyExc_ValueError, "the generator has no frame that can be read");
    int was_collecting = PyGC_Disable(); /* a finaliser could advance it */
    PyObject *parts = read_frame(&frame);
    if (was_collecting)
        PyGC_Enable();
    return parts;
}

static bool gather(const char *forms, PyObject *values, struct slot *slots)
{
    for (Py_ssize_t i = 0; i < PyTuple_Size(values); i++) {
        PyObject *value = PyTuple_GetItem(values, i);
        if (forms[i] == SLOT_OBJECT)
            slots[i] = (struct slot){SLOT_OBJECT, .object = value};
        else if (forms[i] == SLOT_NUMBER)
            slots[i] = (struct slot){SLOT_NUMBER, .number = PyLong_AsSsize_t(value)};
        else
            slots[i] = (struct slot){.form = SLOT_EMPTY};
    }
    return !PyErr_Occurred();
}

static PyObject *py_fill_generator(PyObject *Py_UNUSED(module), PyObject *arguments)
{
    PyObject *generator, *values;
    const char *where, *forms;
    Py_ssize_t size, count;
    struct frame frame;
    if (!PyArg_ParseTuple(arguments, "Oy#y#O!", &generator, &where, &size, &forms, &count,
                          &PyTuple_Type, &values) ||
        frame_open(generator, &frame) < 0)
        return NULL;
    struct place place = {0};
    if ((size_t)size > sizeof place || count != PyTuple_Size(values))
        return PyErr_Format(PyExc_ValueError, "these are not the parts of a frame");
    memcpy(&place, where, (size_t)size);
    struct slot *slots = calloc((size_t)count + 1, sizeof *slots);
    PyObject **old = calloc(frame.count + 1, sizeof(PyObject *));
    bool is_filled = false;
    if (!slots || !old)
        PyErr_NoMemory();
    else if (gather(forms, values, slots))
        is_filled = frame_fill(&frame, &place, slots, (size_t)count, old);
    for (size_t i = 0; is_filled && i < frame.count; i++)
        Py_DecRef(old[i]);
    free(slots);
    free(old);
    if (!is_filled && !PyErr_Occurred())
        PyErr_SetString(PyExc_ValueError, "the frame does not fit the generator");
    return is_filled ? Py_NewRef(Py_None) : NULL;
}

static PyObject *py_arm_generator(PyObject *Py_UNUSED(module), PyObject *arguments)
{
    PyObject *generator;
    int is_armed;
    if (!PyArg_ParseTuple(arguments, "Op", &generator, &is_armed))
        return NULL;
    return PyBool_FromLong(generator_set_armed(generator, is_armed));
}

int bind_generators(PyObject *module)
{
    static PyMethodDef functions[] = {
        {"generator_stage", py_generator_stage, METH_O, NULL},
        {"read_generator", py_read_generator, METH_O, NULL},
        {"fill_generator", py_fill_generator, METH_VARARGS, NULL},
        {"arm_generator", py_arm_generator, METH_VARARGS, NULL},
        {0},
    };
    static const struct constant constants[] = {
        CONSTANT(STAGE_UNSTARTED),
        CONSTANT(STAGE_SUSPENDED),
        CONSTANT(STAGE_RUNNING),
        CONSTANT(STAGE_FINISHED),
        CONSTANT(STAGE_UNKNOWN),
        CONSTANT(FIRST_VARIABLE),
        {0},
    };
    return add_constants(module, constants) < 0 ? -1 : PyModule_AddFunctions(module, functions);
}
