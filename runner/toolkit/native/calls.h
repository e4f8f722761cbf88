/* From Python's arguments to memory that a kernel can work on, and back to its results. */
#include "tensors.h"

enum { DEEPEST = 16, MOST_ARGUMENTS = 8 };

/* An array's memory, which is NULL for None, with its number of items and its shape; or a plain number. */
typedef struct {
    void *at;
    size_t size;
    int axes;
    const npy_intp *shape;
    double number;
} Argument;

/* One call: its arguments, and the objects that it has made. */
typedef struct {
    Argument a[MOST_ARGUMENTS];
    int count;
    PyObject *made[4 * DEEPEST + 2 * MOST_ARGUMENTS];
} Call;

/* Whether all is well so far. If `holds` is false it is not, and an error is set. */
static int require(int holds) {
    if (PyErr_Occurred()) return 0;
    if (!holds) PyErr_SetString(PyExc_ValueError, "expected arrays of the right types and of matching sizes");
    return holds;
}

static PyObject *hold(Call *call, PyObject *made) { return made ? call->made[call->count++] = made : NULL; }

static Argument described(void *at, int axes, const npy_intp *shape) {
    size_t size = 1;
    for (int axis = 0; axis < axes; axis++) size *= shape[axis];
    return (Argument){at, size, axes, shape};
}

static Argument of_array(PyObject *object) {
    PyArrayObject *array = (PyArrayObject *)object;
    return array ? described(PyArray_DATA(array), PyArray_NDIM(array), PyArray_DIMS(array)) : (Argument){0};
}

static int fits(PyObject *object, int type, int flags) {
    PyArrayObject *array = (PyArrayObject *)object;
    return PyArray_CheckExact(object) && PyArray_TYPE(array) == type && PyArray_FLAGSWAP(array, flags);
}

static int is_tensor(PyObject *object) { return PyObject_TypeCheck(object, (PyTypeObject *)tensor_type); }

/* `tensor.numpy(force=True)` */
static PyObject *numpy_of(PyObject *tensor) {
    PyObject *method = PyObject_GetAttrString(tensor, "numpy"), *none = PyTuple_New(0);
    PyObject *force = Py_BuildValue("{sO}", "force", Py_True);
    PyObject *array = method && none && force ? PyObject_Call(method, none, force) : NULL;
    Py_XDECREF(method), Py_XDECREF(none), Py_XDECREF(force);
    return array;
}

/* `letter` is f for float32, d for float64 or i for int64: an array or a tensor, which is converted if need be. F is a
 * contiguous float32 array that is written to. */
static Argument borrow(Call *call, PyObject *object, char letter, int optional) {
    int type = letter == 'd' ? NPY_DOUBLE : letter == 'i' ? NPY_INT64 : NPY_FLOAT;
    View view;
    if (fits(object, type, letter == 'F' ? NPY_ARRAY_CARRAY : NPY_ARRAY_CARRAY_RO)) return of_array(object);
    if ((optional && object == Py_None) || !require(letter != 'F' && object != Py_None)) return (Argument){0};
    if (letter == 'f' && readable(object, &view)) return described(view.data, view.axes, view.shape);
    PyObject *source = is_tensor(object) ? numpy_of(object) : Py_NewRef(object);
    PyObject *array = source ? PyArray_FROM_OTF(source, type, NPY_ARRAY_CARRAY_RO | NPY_ARRAY_FORCECAST) : NULL;
    Py_XDECREF(source);
    return of_array(hold(call, array));
}

/* `letters` has one for each argument: as for `borrow`, or n for a number, or o for any object. ? allows None. */
static int begin(Call *call, PyObject *const *given, Py_ssize_t count, const char *letters) {
    int n = call->count = 0;
    for (; *letters && n < count; letters += 1 + (letters[1] == '?'), n++)
        if (*letters == 'n') call->a[n].number = PyErr_Occurred() ? 0 : PyFloat_AsDouble(given[n]);
        else if (*letters != 'o') call->a[n] = borrow(call, given[n], *letters, letters[1] == '?');
    return require(!*letters && n == count && tensor_type);
}

/* The memory of a new array, or NULL. The array is the last that `call` has made. */
static void *new_array(Call *call, int axes, const npy_intp *shape, int type) {
    return PyErr_Occurred() ? NULL : of_array(hold(call, PyArray_SimpleNew(axes, shape, type))).at;
}

static float *new_like(Call *call, Argument other) { return new_array(call, other.axes, other.shape, NPY_FLOAT); }

/* Returns the last `count` objects that `call` has made: none as None, and two as a tuple. Or NULL after an error. */
static PyObject *end(Call *call, int count) {
    PyObject **last = call->made + call->count, *result = NULL;
    if (!PyErr_Occurred()) result = count == 2 ? PyTuple_Pack(2, last[-2], last[-1]) : Py_NewRef(count ? last[-1] : Py_None);
    while (call->count--) Py_DECREF(call->made[call->count]);
    return result;
}

#define KERNEL(name) static PyObject *name(PyObject *module, PyObject *const *given, Py_ssize_t count)
#define BEGIN(letters) Call call; __attribute__((unused)) Argument *a = call.a; if (!begin(&call, given, count, letters)) return end(&call, 0)
#define REQUIRE(holds) if (!require(holds)) return end(&call, 0)
