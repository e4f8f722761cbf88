/* Rows into and out of columns. NumPy's indexing takes longer to prepare for a few rows, and to move each of many. */

/* The bytes of one row of a contiguous array of numbers, whose first `axes` axes count its rows. 0 for anything else. */
static size_t row_bytes(PyObject *object, int axes) {
    PyArrayObject *array = (PyArrayObject *)object;
    if (!PyArray_CheckExact(object) || !PyArray_ISNUMBER(array) || !PyArray_ISCARRAY_RO(array) || PyArray_NDIM(array) < axes) return 0;
    return PyArray_ITEMSIZE(array) * PyArray_MultiplyList(PyArray_DIMS(array) + axes, PyArray_NDIM(array) - axes);
}

/* Whether `object` is a contiguous vector of int64, each from 0 to `limit` - 1. */
static int are_below(PyObject *object, size_t limit) {
    if (!fits(object, NPY_INT64, NPY_ARRAY_CARRAY_RO) || of_array(object).axes != 1) return 0;
    const uint64_t *numbers = of_array(object).at;
    int all = 1;
    for (size_t i = 0, count = of_array(object).size; i < count; i++) all &= numbers[i] < limit;
    return all;
}

/* Row `from_row` goes to row `to_row`, for each i below `rows`. A move of a known size is one instruction. */
#define MOVE(bytes, to, to_row, from, from_row, rows) \
    for (size_t i = 0; i < (size_t)(rows); i++) memmove((char *)(to) + (to_row) * (bytes), (char *)(from) + (from_row) * (bytes), bytes)
#define MOVE_ROWS(bytes, ...) \
    switch (bytes) { \
        case 1: MOVE(1, __VA_ARGS__); break; \
        case 4: MOVE(4, __VA_ARGS__); break; \
        case 8: MOVE(8, __VA_ARGS__); break; \
        case 16: MOVE(16, __VA_ARGS__); break; \
        default: MOVE(bytes, __VA_ARGS__); \
    }

KERNEL(take_rows) {
    BEGIN("oo");
    size_t bytes = row_bytes(given[0], 1);
    if (!bytes || !are_below(given[1], of_array(given[0]).shape[0])) return PyObject_CallMethod(given[0], "take", "Oi", given[1], 0);
    Argument column = of_array(given[0]), rows = of_array(given[1]);
    npy_intp shape[NPY_MAXDIMS];
    memcpy(shape, column.shape, sizeof(npy_intp) * column.axes);
    shape[0] = rows.size;
    void *taken = new_array(&call, column.axes, shape, PyArray_TYPE((PyArrayObject *)given[0]));
    const int64_t *row = rows.at;
    if (taken) MOVE_ROWS(bytes, taken, i, column.at, row[i], rows.size)
    return end(&call, 1);
}

/* Returns 0, with nothing done, unless `values` are plainly one row for each slot of `column`. */
static int write_plainly(PyObject *column, PyObject *values, PyObject *time) {
    size_t bytes = row_bytes(column, 2);
    if (!bytes || row_bytes(values, 1) != bytes || !fits(column, PyArray_TYPE((PyArrayObject *)values), NPY_ARRAY_CARRAY)) return 0;
    Argument to = of_array(column), from = of_array(values);
    size_t slots = to.shape[0], length = to.shape[1];
    if (to.axes != from.axes + 1 || (size_t)from.shape[0] != slots) return 0;
    if (memcmp(to.shape + 2, from.shape + 1, sizeof(npy_intp) * (from.axes - 1))) return 0;
    if (PyLong_Check(time)) {
        size_t all = PyLong_AsSsize_t(time);
        if (all >= length) return PyErr_Clear(), 0;
        MOVE_ROWS(bytes, to.at, i * length + all, from.at, i, slots)
        return 1;
    }
    if (!are_below(time, length) || of_array(time).size != slots) return 0;
    const int64_t *each = of_array(time).at;
    MOVE_ROWS(bytes, to.at, i * length + each[i], from.at, i, slots)
    return 1;
}

KERNEL(write_row) {
    BEGIN("ooo");
    REQUIRE(PyDict_Check(given[0]));
    PyObject *name, *column, *left = hold(&call, PyList_New(0));
    for (Py_ssize_t at = 0; !PyErr_Occurred() && PyDict_Next(given[0], &at, &name, &column);) {
        PyObject *values = PyObject_GetItem(given[1], name);
        if (values && !write_plainly(column, values, given[2])) PyList_Append(left, name);
        Py_XDECREF(values);
    }
    return end(&call, 1);
}
