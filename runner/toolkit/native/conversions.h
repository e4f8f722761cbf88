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

KERNEL(stack) {
    BEGIN("o");
    npy_intp rows = PyList_Size(given[0]);
    REQUIRE(1);
    Argument first = {0};
    float *values = NULL;
    for (npy_intp row = 0; row < rows; row++) {
        PyObject *item = PyList_GetItem(given[0], row);
        Argument vector = fits(item, NPY_FLOAT, NPY_ARRAY_CARRAY_RO) ? of_array(item) : (Argument){0};
        if (vector.axes != 1 || (row && vector.size != first.size)) break;
        if (!row) first = vector, values = new_array(&call, 2, (npy_intp[]){rows, first.size}, NPY_FLOAT);
        REQUIRE(1);
        memcpy(values + row * first.size, vector.at, 4 * first.size);
        if (row == rows - 1) return end(&call, 1);
    }
    hold(&call, PyArray_FROM_O(given[0]));
    return end(&call, 1);
}

KERNEL(all_finite) {
    BEGIN("f");
    int found = 1;
    for (size_t i = 0; i < a[0].size; i++) found &= __builtin_isfinite(((float *)a[0].at)[i]);
    hold(&call, PyBool_FromLong(found));
    return end(&call, 1);
}

/* Where a tensor's values lie, and 0 for anything else. */
static uintptr_t address_of(PyObject *object) {
    View view;
    if (look(object, &view)) return (uintptr_t)view.data + view.offset;
    if (PyDict_Check(object) || !is_tensor(object)) return 0;
    PyObject *number = PyObject_CallMethod(object, "data_ptr", NULL);
    uintptr_t address = number ? (uintptr_t)PyLong_AsVoidPtr(number) : 0;
    Py_XDECREF(number);
    return address;
}

KERNEL(fingerprint) {
    BEGIN("o");
    uint64_t hash = 0;
    for (Py_ssize_t n = 0, dicts = PyTuple_Size(given[0]); n < dicts; n++) {
        PyObject *dict = PyTuple_GetItem(given[0], n), *value;
        REQUIRE(PyDict_Check(dict));
        for (Py_ssize_t at = 0; PyDict_Next(dict, &at, NULL, &value);) {
            uint64_t words[] = {n, (uintptr_t)value, address_of(value)};
            /* One round of a multiplicative hash for each. */
            for (int k = 0; k < 3; k++) hash = (hash ^ words[k]) * 0x9E3779B97F4A7C15u, hash ^= hash >> 32;
        }
    }
    hold(&call, PyLong_FromUnsignedLongLong(hash));
    return end(&call, 1);
}
