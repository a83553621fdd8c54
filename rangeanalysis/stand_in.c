/* Built under the name of each hot module, so that importing one gives the joined module. */

#include <Python.h>

static int stand_in(PyObject *module)
{
    const char *name = PyModule_GetName(module);
    PyObject *joined = name ? PyImport_ImportModule(JOINED) : NULL;
    if (!joined)
        return -1;
    /* A thread that is waiting for this import gets `module`, so that needs the names too. */
    int status = PyDict_Merge(PyModule_GetDict(module), PyModule_GetDict(joined), 0);
    if (status == 0)
        status = PyDict_SetItemString(PyImport_GetModuleDict(), name, joined);
    Py_DECREF(joined);
    return status;
}

static PyModuleDef_Slot slots[] = {{Py_mod_exec, stand_in}, {0, NULL}};
static PyModuleDef definition = {PyModuleDef_HEAD_INIT, .m_name = "stand_in", .m_slots = slots};

PyMODINIT_FUNC INIT(void)
{
    return PyModuleDef_Init(&definition);
}
