/* The compiled kernels, as Python sees them. kernels.py says what each does, and has a twin of it in NumPy.
 * This file is built once for each instruction set, under the name MODULE. */
#define Py_LIMITED_API 0x030B0000
#include <Python.h>
#include <math.h>
#include <stdint.h>
#include <stdlib.h>

#include "network.h"

enum { DEEPEST = 16 };

/* The arrays that one call has borrowed. */
typedef struct {
    int count;
    Py_buffer views[4 * DEEPEST + 3];
} Loans;

static void *refuse(void) {
    if (!PyErr_Occurred()) PyErr_SetString(PyExc_ValueError, "expected contiguous float32 arrays of matching sizes");
    return NULL;
}

/* An array's numbers, or NULL with an error set. There must be `*size` of them; a negative `*size` is set. */
static float *borrow(Loans *loans, PyObject *array, Py_ssize_t *size, int flags) {
    Py_buffer *view = &loans->views[loans->count];
    if (PyErr_Occurred() || PyObject_GetBuffer(array, view, flags | PyBUF_C_CONTIGUOUS | PyBUF_FORMAT)) return NULL;
    loans->count++;
    if (*size < 0) *size = view->len / 4;
    return view->format[0] == 'f' && view->len == 4 * *size ? view->buf : refuse();
}

static float *borrow_sized(Loans *loans, PyObject *array, Py_ssize_t size, int flags) {
    return borrow(loans, array, &size, flags);
}

static PyObject *give_back(Loans *loans) {
    while (loans->count) PyBuffer_Release(&loans->views[--loans->count]);
    return PyErr_Occurred() ? NULL : Py_NewRef(Py_None);
}

typedef struct {
    int depth, widest;
    /* The lines of all the blocks that are kept for one block of the batch. */
    size_t lines, weights;
    Layer layers[DEEPEST];
} Network;

/* `given` is a tuple of (weight, bias, kind), and `totals` a tuple with two arrays or Nones for each, or NULL. */
static int read_network(Network *net, Loans *loans, PyObject *given, PyObject *totals) {
    Py_ssize_t depth = PyTuple_Size(given);
    if (depth < 1 || depth > DEEPEST || (totals && PyTuple_Size(totals) != 2 * depth)) return refuse(), 0;
    net->depth = depth, net->widest = BLOCK, net->lines = net->weights = 0;
    for (int n = 0; n < depth; n++) {
        Layer *layer = &net->layers[n];
        PyObject *parts = PyTuple_GetItem(given, n);
        Py_ssize_t sizes[2] = {-1, -1};
        if (PyTuple_Size(parts) != 3) return refuse(), 0;
        layer->kind = PyLong_AsLong(PyTuple_GetItem(parts, 2));
        layer->weight = borrow(loans, PyTuple_GetItem(parts, 0), &sizes[0], 0);
        layer->bias = borrow(loans, PyTuple_GetItem(parts, 1), &sizes[1], 0);
        if (!layer->bias || sizes[1] < 1 || sizes[0] < 1 || sizes[0] > INT_MAX / BLOCK) return refuse(), 0;
        layer->outputs = sizes[1], layer->inputs = sizes[0] / sizes[1];
        if (sizes[0] % sizes[1] || (n && layer->inputs != layer[-1].outputs)) return refuse(), 0;
        for (int k = 0; k < 2; k++) {
            PyObject *total = totals ? PyTuple_GetItem(totals, 2 * n + k) : Py_None;
            *(k ? &layer->bias_total : &layer->weight_total) =
                total == Py_None ? NULL : borrow(loans, total, &sizes[k], PyBUF_WRITABLE);
        }
        net->widest = Py_MAX(net->widest, Py_MAX(layer->inputs, layer->outputs));
        net->lines += layer->outputs + (n ? 0 : layer->inputs), net->weights += sizes[0];
    }
    return !PyErr_Occurred();
}

static float *aligned(void *memory) { return (float *)(((uintptr_t)memory + 63) & ~(uintptr_t)63); }

/* Runs every block, forwards from `given` to `found`, or backwards. With no `kept`, one block's worth is used again. */
static void run(const Network *net, const float *given, float *found, Py_ssize_t rows, float *kept, int backwards) {
    size_t block = (size_t)net->widest * BLOCK, own = kept ? 0 : net->lines * BLOCK;
    size_t inputs = net->layers[0].inputs, outputs = net->layers[net->depth - 1].outputs;
    void *memory = malloc(64 + 4 * (2 * block + own + 3 * net->widest));
    if (!memory) return (void)PyErr_NoMemory();
    float *start = aligned(memory);
    int *lists = (int *)(start + 2 * block + own);
    Room room = {start, start + block, lists, lists + net->widest, lists + 2 * net->widest};
    for (int i = 0; i < net->widest; i++) room.every[i] = i;
    /* Getting the interpreter back from another thread can take longer than a small network does. */
    PyThreadState *thread = rows * net->weights > 1 << 21 ? PyEval_SaveThread() : NULL;
    for (Py_ssize_t row = 0; row < rows; row += BLOCK) {
        int count = Py_MIN(BLOCK, rows - row);
        float *blocks = kept ? kept + row * net->lines : start + 2 * block;
        if (backwards)
            block_backwards(net->layers, net->depth, blocks, given + row * outputs, count,
                            found ? found + row * inputs : NULL, room);
        else if (rows == 1 && !kept)
            row_forwards(net->layers, net->depth, given, found, room);
        else
            block_forwards(net->layers, net->depth, given + row * inputs, count, found + row * outputs, blocks, room);
    }
    if (thread) PyEval_RestoreThread(thread);
    free(memory);
}

static Py_ssize_t kept_bytes(const Network *net, Py_ssize_t rows) {
    return 64 + (rows + BLOCK - 1) / BLOCK * 4 * BLOCK * net->lines;
}

static PyObject *forwards(PyObject *module, PyObject *const *given, Py_ssize_t count) {
    Loans loans;
    Network net;
    PyObject *kept = NULL;
    Py_ssize_t size = -1;
    if (loans.count = 0, count != 4) return refuse();
    if (read_network(&net, &loans, given[0], NULL)) {
        float *outputs = borrow(&loans, given[2], &size, PyBUF_WRITABLE);
        Py_ssize_t rows = size / net.layers[net.depth - 1].outputs;
        float *inputs = borrow_sized(&loans, given[1], rows * net.layers[0].inputs, 0);
        if (inputs && given[3] == Py_True) kept = PyBytes_FromStringAndSize(NULL, kept_bytes(&net, rows));
        if (!PyErr_Occurred()) run(&net, inputs, outputs, rows, kept ? aligned(PyBytes_AsString(kept)) : NULL, 0);
    }
    PyObject *none = give_back(&loans);
    if (!none) Py_CLEAR(kept);
    return kept ? Py_DECREF(none), kept : none;
}

static PyObject *backwards(PyObject *module, PyObject *const *given, Py_ssize_t count) {
    Loans loans;
    Network net;
    Py_ssize_t size = -1;
    if (loans.count = 0, count != 5) return refuse();
    if (read_network(&net, &loans, given[0], given[3])) {
        float *gradient = borrow(&loans, given[2], &size, 0);
        Py_ssize_t rows = size / net.layers[net.depth - 1].outputs;
        float *back = given[4] == Py_None ? NULL : borrow_sized(&loans, given[4], rows * net.layers[0].inputs, PyBUF_WRITABLE);
        if (PyErr_Occurred() || PyBytes_Size(given[1]) != kept_bytes(&net, rows)) refuse();
        else run(&net, gradient, back, rows, aligned(PyBytes_AsString(given[1])), 1);
    }
    return give_back(&loans);
}

static PyObject *softmax(PyObject *module, PyObject *arguments) {
    Loans loans;
    PyObject *given[2];
    Py_ssize_t size = -1, width;
    if (loans.count = 0, !PyArg_ParseTuple(arguments, "OOn", &given[0], &given[1], &width)) return NULL;
    float *logits = borrow(&loans, given[0], &size, PyBUF_WRITABLE), *probs = borrow(&loans, given[1], &size, PyBUF_WRITABLE);
    for (float *row = logits; probs && width > 0 && row + width <= logits + size; row += width, probs += width) {
        float top = row[0], sum = 0;
        for (Py_ssize_t i = 1; i < width; i++) top = row[i] > top ? row[i] : top;
        for (Py_ssize_t i = 0; i < width; i++) sum += probs[i] = expf(row[i] -= top);
        float log_sum = logf(sum);
        for (Py_ssize_t i = 0; i < width; i++) row[i] -= log_sum, probs[i] /= sum;
    }
    return give_back(&loans);
}

static void adam_pass(float *restrict weights, const float *restrict gradient, float *restrict first,
                      float *restrict second, Py_ssize_t size, float rate, double beta1, double beta2, float eps) {
    float keep1 = beta1, keep2 = beta2, take1 = 1 - beta1, take2 = 1 - beta2;
    for (Py_ssize_t i = 0; i < size; i++) {
        first[i] = keep1 * first[i] + take1 * gradient[i];
        second[i] = keep2 * second[i] + take2 * gradient[i] * gradient[i];
        weights[i] -= rate * first[i] / (sqrtf(second[i]) + eps);
    }
}

static PyObject *adam(PyObject *module, PyObject *arguments) {
    Loans loans;
    PyObject *given[4];
    float *arrays[4];
    double rate, beta1, beta2, eps;
    Py_ssize_t size = -1;
    loans.count = 0;
    if (!PyArg_ParseTuple(arguments, "OOOOdddd", given, given + 1, given + 2, given + 3, &rate, &beta1, &beta2, &eps))
        return NULL;
    for (int n = 0; n < 4; n++) arrays[n] = borrow(&loans, given[n], &size, PyBUF_WRITABLE);
    if (!PyErr_Occurred()) adam_pass(arrays[0], arrays[1], arrays[2], arrays[3], size, rate, beta1, beta2, eps);
    return give_back(&loans);
}

static PyObject *gap(PyObject *module, PyObject *memory) {
    char *start = PyByteArray_Check(memory) ? PyByteArray_AsString(memory) : refuse();
    return start ? PyLong_FromLong((char *)aligned(start) - start) : NULL;
}

static PyMethodDef methods[] = {
    {"gap", gap, METH_O, NULL},
    {"forwards", (PyCFunction)forwards, METH_FASTCALL, NULL},
    {"backwards", (PyCFunction)backwards, METH_FASTCALL, NULL},
    {"softmax", softmax, METH_VARARGS, NULL},
    {"adam", adam, METH_VARARGS, NULL},
    {NULL},
};

#define JOINED(a, b) a##b
#define INIT(name) JOINED(PyInit_, name)
static struct PyModuleDef definition = {PyModuleDef_HEAD_INIT, "runner.toolkit.native", NULL, 0, methods};

PyMODINIT_FUNC INIT(MODULE)(void) { return PyModule_Create(&definition); }
