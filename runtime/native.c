#include "runtime/native.h"

PyMODINIT_FUNC PyInit__native(void)
{
    static struct PyModuleDef definition = {
        PyModuleDef_HEAD_INIT,
        .m_name = "afresh._native",
        .m_doc = "Processes, bytes and memory for afresh's workers. _native.pyi documents it.",
        .m_size = -1,
    };
    PyObject *module = PyModule_Create(&definition);
    if (module && (add_channel(module) < 0 || add_streams(module) < 0 ||
                   add_processes(module) < 0 || add_memory(module) < 0 || add_names(module) < 0 ||
                   add_ledger(module) < 0 || add_device(module) < 0 || add_cell(module) < 0 ||
                   add_checkpoint(module) < 0 || add_feed(module) < 0))
        Py_CLEAR(module);
    return module;
}
