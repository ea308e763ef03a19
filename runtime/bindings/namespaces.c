/*
 * Walks over large namespaces. Python would count a reference to each value, and that write would
 * copy the value's page from the last snapshot; borrowed references write nothing.
 */
#include "runtime/bindings/module.h"

static int forget_deleted(PyObject *namespace, PyObject *addresses)
{
    PyObject *names = PyDict_Keys(addresses);
    int status = names ? 0 : -1;
    for (Py_ssize_t i = 0; status >= 0 && i < PyList_Size(names); i++) {
        PyObject *name = PyList_GetItem(names, i);
        status = PyDict_Contains(namespace, name);
        if (status == 0)
            status = PyDict_DelItem(addresses, name);
    }
    Py_XDECREF(names);
    return status;
}

static PyObject *py_rebound(PyObject *Py_UNUSED(module), PyObject *arguments)
{
    PyObject *namespace, *addresses, *name, *value;
    if (!PyArg_ParseTuple(arguments, "O!O!", &PyDict_Type, &namespace, &PyDict_Type, &addresses))
        return NULL;
    PyObject *names = PyList_New(0);
    Py_ssize_t count = 0;
    for (Py_ssize_t at = 0; names && PyDict_Next(namespace, &at, &name, &value);) {
        if (!PyUnicode_CheckExact(name)) /* any other key's hash could run the user's code */
            continue;
        count++;
        PyObject *known = PyDict_GetItem(addresses, name);
        if (known && PyLong_AsVoidPtr(known) == value)
            continue;
        PyObject *address = PyLong_FromVoidPtr(value);
        if (!address || PyDict_SetItem(addresses, name, address) < 0 ||
            PyList_Append(names, name) < 0)
            Py_CLEAR(names);
        Py_XDECREF(address);
    }
    if (names && PyDict_Size(addresses) > count && forget_deleted(namespace, addresses) < 0)
        Py_CLEAR(names);
    return names;
}

int bind_namespaces(PyObject *module)
{
    static PyMethodDef functions[] = {
        {"rebound", py_rebound, METH_VARARGS, NULL},
        {0},
    };
    return PyModule_AddFunctions(module, functions);
}
