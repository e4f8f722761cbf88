/* Kernels that do no arithmetic. NumPy's and torch's own calls for these take microseconds from a cold cache. */
enum { SMALL = 1 << 14 };

/* Takes torch's Tensor, Parameter and from_numpy, and its DLPack exchange table or None. Returns whether that is used. */
KERNEL(use_torch) {
    if (!require(count == 4 && PyType_Check(given[0]))) return NULL;
    tensor_type = Py_NewRef(given[0]), parameter_type = Py_NewRef(given[1]), from_numpy = Py_NewRef(given[2]);
    const char *name = "dlpack_exchange_api";
    const Exchange *table = PyCapsule_IsValid(given[3], name) ? PyCapsule_GetPointer(given[3], name) : NULL;
    exchange = table && table->version.major == DLPACK_VERSION && table->look ? table : NULL;
    return PyBool_FromLong(exchange != NULL);
}

KERNEL(small_tensor) {
    BEGIN("o");
    if (!fits(given[0], NPY_FLOAT, 0) || of_array(given[0]).size > SMALL || of_array(given[0]).axes > MOST_AXES) return end(&call, 0);
    Argument source = borrow(&call, given[0], 'f', 0);
    float *values = NULL;
    if (source.at && hold(&call, new_tensor(source.axes, source.shape, &values))) memcpy(values, source.at, 4 * source.size);
    return end(&call, 1);
}

KERNEL(to_array) {
    BEGIN("o");
    View view;
    Argument source = readable(given[0], &view) ? described(view.data, view.axes, view.shape) : (Argument){0};
    if (!source.at || source.size > SMALL) return is_tensor(given[0]) ? numpy_of(given[0]) : Py_NewRef(given[0]);
    float *values = new_like(&call, source);
    if (values) memcpy(values, source.at, 4 * source.size);
    return end(&call, 1);
}

/* One result of Gymnasium's `step` into a row, if it is a usual one. An error may be left set. */
static int read_step(PyObject *result, PyObject *keys, npy_intp width, float *observation, double *reward) {
    if (!PyTuple_Check(result) || PyTuple_Size(result) != 5) return 0;
    PyObject *given = PyTuple_GetItem(result, 0), *info = PyTuple_GetItem(result, 4);
    for (Py_ssize_t n = PyObject_IsTrue(info) ? PyTuple_Size(keys) : 0; n-- > 0;)
        if (PySequence_Contains(info, PyTuple_GetItem(keys, n))) return 0;
    PyObject *number = PyNumber_Float(PyTuple_GetItem(result, 1));
    if (!number) return 0;
    *reward = PyFloat_AsDouble(number);
    Py_DECREF(number);
    int flags = NPY_ARRAY_CARRAY_RO;
    PyObject *array = fits(given, NPY_FLOAT, flags) ? Py_NewRef(given) : PyArray_FROM_OTF(given, NPY_FLOAT, flags | NPY_ARRAY_FORCECAST);
    Argument vector = of_array(array);
    int usual = vector.axes == 1 && vector.shape[0] == width && __builtin_isfinite(*reward);
    if (usual) for (npy_intp i = 0; i < width; i++) usual &= __builtin_isfinite(observation[i] = ((float *)vector.at)[i]);
    Py_XDECREF(array);
    return usual;
}

KERNEL(read_steps) {
    BEGIN("ono");
    npy_intp rows = PyList_Size(given[0]), width = a[1].number;
    REQUIRE(PyTuple_Check(given[2]));
    float *observations = new_array(&call, 2, (npy_intp[]){rows, width}, NPY_FLOAT);
    double *rewards = new_array(&call, 1, &rows, NPY_DOUBLE);
    REQUIRE(1);
    for (npy_intp row = 0; row < rows; row++) {
        PyObject *result = PyList_GetItem(given[0], row);
        if (result && read_step(result, given[2], width, observations + row * width, rewards + row)) continue;
        if (PyErr_ExceptionMatches(PyExc_ValueError) || PyErr_ExceptionMatches(PyExc_TypeError)) PyErr_Clear();
        return end(&call, 0);
    }
    return end(&call, 2);
}

/* Where a tensor's values lie, and 0 for anything else. */
static uintptr_t address_of(PyObject *object) {
    View view;
    if (PyDict_CheckExact(object) || object == Py_None || PyBool_Check(object) || PyLong_CheckExact(object)) return 0;
    if (look(object, &view)) return (uintptr_t)view.data + view.offset;
    if (PyDict_Check(object) || PyAnySet_CheckExact(object) || !is_tensor(object)) return 0;
    PyObject *number = PyObject_CallMethod(object, "data_ptr", NULL);
    uintptr_t address = number ? (uintptr_t)PyLong_AsVoidPtr(number) : 0;
    Py_XDECREF(number);
    return address;
}

/* One round of a multiplicative hash. */
static uint64_t mixed(uint64_t hash, uint64_t word) { return hash = (hash ^ word) * 0x9E3779B97F4A7C15u, hash ^ hash >> 32; }

KERNEL(fingerprint) {
    BEGIN("o");
    uint64_t hash = 0;
    for (Py_ssize_t n = 0, dicts = PyTuple_Size(given[0]); n < dicts; n++) {
        PyObject *dict = PyTuple_GetItem(given[0], n), *value;
        REQUIRE(PyDict_Check(dict));
        for (Py_ssize_t at = 0; PyDict_Next(dict, &at, NULL, &value);) {
            uintptr_t address = address_of(value);
            hash = mixed(hash, (uintptr_t)value);
            if (address) hash = mixed(hash, address);
        }
        hash = mixed(hash, n + 1);
    }
    hold(&call, PyLong_FromUnsignedLongLong(hash));
    return end(&call, 1);
}
