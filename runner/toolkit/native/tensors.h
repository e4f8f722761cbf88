/* Torch's tensors from C, through DLPack's exchange table, at a fraction of the cost of `numpy` and `from_numpy`.
 * The structures are laid out as in version 1 of DLPack (https://dmlc.github.io/dlpack/latest/c_api.html). */
enum { DLPACK_VERSION = 1, ON_CPU = 1, REAL = 2, MOST_AXES = 2 };

typedef struct { uint32_t major, minor; } Version;

typedef struct {
    char *data;
    int32_t device, device_index, axes;
    uint8_t kind, bits;
    uint16_t lanes;
    npy_intp *shape, *strides;
    uint64_t offset;
} View;
_Static_assert(sizeof(npy_intp) == sizeof(int64_t), "DLPack counts in 64 bits");

typedef struct Owned {
    Version version;
    void *context;
    void (*release)(void *);
    uint64_t flags;
    View view;
} Owned;

typedef struct {
    Version version;
    void *older, *allocate, *export;
    int (*import)(Owned *, PyObject **);
    int (*look)(PyObject *, View *);
} Exchange;

/* Set by `use_torch`. `exchange` stays NULL with a torch that has no such table. */
static const Exchange *exchange;
static PyObject *tensor_type, *parameter_type, *from_numpy;

static float *aligned(void *memory) { return (float *)(((uintptr_t)memory + 63) & ~(uintptr_t)63); }

/* Whether `object` is an ordinary tensor, which `view` then describes. */
static int look(PyObject *object, View *view) {
    PyObject *type = (PyObject *)Py_TYPE(object);
    if (!exchange || (type != tensor_type && type != parameter_type)) return 0;
    return exchange->look(object, view) ? (PyErr_Clear(), 0) : 1;
}

/* Whether `object` is a tensor that kernels can read where it lies: contiguous float32 on the CPU.
 * DLPack does not show torch's lazy negation. Only `conj().imag` gives that, and it is contiguous only with no axes. */
static int readable(PyObject *object, View *view) {
    if (!look(object, view) || view->device != ON_CPU || view->kind != REAL || view->bits != 32 || !view->data) return 0;
    if (!view->axes) return 0;
    npy_intp stride = 1;
    for (int axis = view->axes; axis--; stride *= view->shape[axis])
        if (view->strides[axis] != stride) return 0;
    view->data += view->offset;
    return 1;
}

static PyObject *tensor_by_numpy(int axes, const npy_intp *shape, size_t size, float **values) {
    PyObject *memory = PyByteArray_FromStringAndSize(NULL, 4 * size + 64), *tensor = NULL;
    if (!memory) return NULL;
    PyObject *array = PyArray_SimpleNewFromData(axes, shape, NPY_FLOAT, *values = aligned(PyByteArray_AsString(memory)));
    if (!array) Py_DECREF(memory);
    else if (!PyArray_SetBaseObject((PyArrayObject *)array, memory)) tensor = PyObject_CallFunctionObjArgs(from_numpy, array, NULL);
    Py_XDECREF(array);
    return tensor;
}

/* A float32 tensor of up to MOST_AXES axes, whose `values` start at a multiple of 64 bytes and are yet to be filled. */
static PyObject *new_tensor(int axes, const npy_intp *shape, float **values) {
    size_t size = PyArray_MultiplyList(shape, axes);
    if (!exchange) return tensor_by_numpy(axes, shape, size, values);
    struct { Owned owned; npy_intp shape[MOST_AXES], strides[MOST_AXES]; } *made = malloc(sizeof *made + 4 * size + 64);
    if (!made) return PyErr_NoMemory();
    for (npy_intp axis = axes, stride = 1; axis--; stride *= shape[axis])
        made->shape[axis] = shape[axis], made->strides[axis] = stride;
    *values = aligned(made + 1);
    View view = {(char *)*values, ON_CPU, 0, axes, REAL, 32, 1, made->shape, made->strides, 0};
    made->owned = (Owned){{DLPACK_VERSION, 0}, NULL, free, 0, view};
    PyObject *tensor = NULL;
    return exchange->import(&made->owned, &tensor) ? NULL : tensor;
}
