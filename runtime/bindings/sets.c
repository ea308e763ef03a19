/* The order of sets. _native.pyi describes each function. */
#include "runtime/heap/set_order.h"

static PyObject *py_set_orders(PyObject *Py_UNUSED(module), PyObject *sets)
{
    struct column orders = {0};
    for (Py_ssize_t i = 0; !PyErr_Occurred() && i < PyList_Size(sets); i++) {
        PyObject *set = PyList_GetItem(sets, i);
        if (!PyAnySet_Check(set))
            PyErr_Format(PyExc_TypeError, "expected sets");
        else if (!set_order_read(set, &orders))
            PyErr_NoMemory();
    }
    return bytes_from_column(&orders);
}

static PyObject *py_order_sets(PyObject *Py_UNUSED(module), PyObject *arguments)
{
    PyObject *sets, *orders;
    if (!PyArg_ParseTuple(arguments, "O!S", &PyList_Type, &sets, &orders))
        return NULL;
    const uint64_t *words = (const void *)PyBytes_AsString(orders);
    size_t left = (size_t)PyBytes_Size(orders) / sizeof *words;
    for (Py_ssize_t i = 0; i < PyList_Size(sets); i++) {
        size_t taken = set_order_impose(PyList_GetItem(sets, i), words, left);
        if (!taken)
            return PyErr_Format(PyExc_ValueError, "there are more sets than orders");
        words += taken;
        left -= taken;
    }
    Py_RETURN_NONE;
}

int bind_sets(PyObject *module)
{
    static PyMethodDef functions[] = {
        {"set_orders", py_set_orders, METH_O, NULL},
        {"order_sets", py_order_sets, METH_VARARGS, NULL},
        {0},
    };
    return PyModule_AddFunctions(module, functions);
}
