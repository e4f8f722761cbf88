/* The compiled kernels, as Python sees them. kernels.py says what each does, and has a twin of it in NumPy.
 * This file is built once for each instruction set, under the name MODULE. */
#define Py_LIMITED_API 0x030B0000
#include <Python.h>
#include <stdlib.h>

#include "network.h"
#include "rows.h"

enum { DEEPEST = 16, MOST_ARGUMENTS = 8 };

/* An array's memory, which is NULL for None, and its number of items; or a plain number. */
typedef struct { void *at; size_t size; double number; } Argument;

/* One call: its arguments, and the arrays that it has borrowed. */
typedef struct {
    Argument a[MOST_ARGUMENTS];
    int borrowed;
    Py_buffer views[4 * DEEPEST + MOST_ARGUMENTS];
} Call;

/* Whether all is well so far. If `holds` is false it is not, and an error is set. */
static int require(int holds) {
    if (PyErr_Occurred()) return 0;
    if (!holds) PyErr_SetString(PyExc_ValueError, "expected contiguous arrays of the right types and of matching sizes");
    return holds;
}

/* `type` is f for float32, d for float64 or i for int64, and a capital if the array is written to. */
static Argument borrow(Call *call, PyObject *array, char type, int optional) {
    Py_buffer *view = &call->views[call->borrowed];
    int flags = PyBUF_C_CONTIGUOUS | PyBUF_FORMAT | (type < 'a' ? PyBUF_WRITABLE : 0);
    if ((optional && array == Py_None) || PyErr_Occurred() || PyObject_GetBuffer(array, view, flags)) return (Argument){0};
    call->borrowed++;
    char found = view->itemsize == 8 && strchr("lq", view->format[0]) ? 'i' : view->format[0];
    require(found == (type | 32) && view->itemsize == (found == 'f' ? 4 : 8));
    return (Argument){view->buf, view->len / view->itemsize};
}

/* `types` has a letter for each argument: as for `borrow`, or n for a number, or o for any object. ? allows None. */
static int begin(Call *call, PyObject *const *given, Py_ssize_t count, const char *types) {
    int n = call->borrowed = 0;
    for (; *types && n < count; types += 1 + (types[1] == '?'), n++)
        if (*types == 'n') call->a[n].number = PyErr_Occurred() ? 0 : PyFloat_AsDouble(given[n]);
        else if (*types != 'o') call->a[n] = borrow(call, given[n], *types, types[1] == '?');
    return require(!*types && n == count);
}

static PyObject *end(Call *call, PyObject *result) {
    while (call->borrowed) PyBuffer_Release(&call->views[--call->borrowed]);
    return result || PyErr_Occurred() ? result : Py_NewRef(Py_None);
}

#define KERNEL(name) static PyObject *name(PyObject *module, PyObject *const *given, Py_ssize_t count)
#define BEGIN(types) Call call; Argument *a = call.a; if (!begin(&call, given, count, types)) return end(&call, NULL)
#define REQUIRE(holds) if (!require(holds)) return end(&call, NULL)

typedef struct {
    int depth, widest;
    /* `lines` counts those of all the blocks that are kept for one block of the batch. */
    size_t inputs, outputs, lines, weights;
    Layer layers[DEEPEST];
} Network;

/* `given` is a tuple of (weight, bias, kind), and `totals` a tuple with two arrays or Nones for each, or NULL. */
static int read_network(Network *net, Call *call, PyObject *given, PyObject *totals) {
    Py_ssize_t depth = PyTuple_Size(given);
    if (!require(depth >= 1 && depth <= DEEPEST && (!totals || PyTuple_Size(totals) == 2 * depth))) return 0;
    net->depth = depth, net->widest = BLOCK, net->lines = net->weights = 0;
    for (int n = 0; n < depth; n++) {
        PyObject *parts = PyTuple_GetItem(given, n);
        if (!require(PyTuple_Size(parts) == 3)) return 0;
        Argument own[2], sums[2] = {0};
        int kind = PyLong_AsLong(PyTuple_GetItem(parts, 2));
        for (int k = 0; k < 2; k++) {
            own[k] = borrow(call, PyTuple_GetItem(parts, k), 'f', 0);
            if (totals) sums[k] = borrow(call, PyTuple_GetItem(totals, 2 * n + k), 'F', 1);
            if (!require(own[k].size && own[k].size < INT_MAX / BLOCK && (!sums[k].at || sums[k].size == own[k].size))) return 0;
        }
        size_t outputs = own[1].size, inputs = own[0].size / outputs;
        if (!require(inputs * outputs == own[0].size && (!n || inputs == net->outputs))) return 0;
        net->layers[n] = (Layer){inputs, outputs, kind, own[0].at, own[1].at, sums[0].at, sums[1].at};
        net->inputs = net->layers[0].inputs, net->outputs = outputs;
        net->widest = Py_MAX(net->widest, (int)Py_MAX(inputs, outputs));
        net->lines += outputs + (n ? 0 : inputs), net->weights += own[0].size;
    }
    return 1;
}

static float *aligned(void *memory) { return (float *)(((uintptr_t)memory + 63) & ~(uintptr_t)63); }

static Py_ssize_t kept_bytes(const Network *net, size_t rows) { return 64 + (rows + BLOCK - 1) / BLOCK * 4 * BLOCK * net->lines; }

/* Runs every block, forwards from `given` to `found`, or backwards. With no `kept`, one block's worth is used again. */
static int run(const Network *net, const float *given, float *found, size_t rows, float *kept, int backwards) {
    size_t widest = net->widest, block = widest * BLOCK, own = kept ? 0 : net->lines * BLOCK;
    void *memory = malloc(64 + 4 * (2 * block + own + (STRIP + 4) * widest));
    if (!memory) return PyErr_NoMemory(), 0;
    float *start = aligned(memory), *panel = start + 2 * block + own;
    int *lists = (int *)(panel + STRIP * widest);
    Room room = {start, start + block, lists, lists + widest, lists + 2 * widest, {panel, lists + 3 * widest}};
    for (int i = 0; i < net->widest; i++) room.every[i] = i;
    /* Getting the interpreter back from another thread can take longer than a small network does. */
    PyThreadState *thread = rows * net->weights > 1 << 21 ? PyEval_SaveThread() : NULL;
    for (size_t row = 0; row < rows; row += BLOCK) {
        int count = Py_MIN(BLOCK, rows - row);
        float *blocks = kept ? kept + row * net->lines : start + 2 * block;
        if (backwards)
            block_backwards(net->layers, net->depth, blocks, given + row * net->outputs, count,
                            found ? found + row * net->inputs : NULL, room);
        else if (rows == 1 && !kept)
            row_forwards(net->layers, net->depth, given, found, room);
        else
            block_forwards(net->layers, net->depth, given + row * net->inputs, count, found + row * net->outputs,
                           blocks, room);
    }
    if (thread) PyEval_RestoreThread(thread);
    free(memory);
    return 1;
}

KERNEL(forwards) {
    Network net;
    BEGIN("ofFo");
    REQUIRE(read_network(&net, &call, given[0], NULL));
    size_t rows = a[2].size / net.outputs;
    REQUIRE(a[1].size == rows * net.inputs);
    PyObject *kept = given[3] == Py_True ? PyBytes_FromStringAndSize(NULL, kept_bytes(&net, rows)) : NULL;
    if (!require(1) || !run(&net, a[1].at, a[2].at, rows, kept ? aligned(PyBytes_AsString(kept)) : NULL, 0)) Py_CLEAR(kept);
    return end(&call, kept);
}

KERNEL(backwards) {
    Network net;
    BEGIN("oofoF?");
    REQUIRE(read_network(&net, &call, given[0], given[3]));
    size_t rows = a[2].size / net.outputs;
    REQUIRE(PyBytes_Size(given[1]) == kept_bytes(&net, rows) && (!a[4].at || a[4].size == rows * net.inputs));
    run(&net, a[2].at, a[4].at, rows, aligned(PyBytes_AsString(given[1])), 1);
    return end(&call, NULL);
}

/* The width of `table`, if it is whole rows and there are as many as `column` has items. Otherwise 0. */
static size_t width_of(Argument table, Argument column) {
    return !column.size ? !table.size : table.size % column.size ? 0 : table.size / column.size;
}

KERNEL(choose) {
    BEGIN("fdIF");
    size_t rows = a[1].size, width = width_of(a[0], a[1]);
    REQUIRE(width && a[2].size == rows && a[3].size == rows);
    float *probs = malloc(4 * width);
    if (probs) choose_rows(a[0].at, a[1].at, a[2].at, a[3].at, probs, rows, width);
    else PyErr_NoMemory();
    free(probs);
    return end(&call, NULL);
}

KERNEL(score) {
    BEGIN("fiFF");
    size_t rows = a[1].size, width = width_of(a[0], a[1]);
    REQUIRE(width && a[2].size == rows && a[3].size == a[0].size && within(a[1].at, rows, width));
    score_rows(a[0].at, a[1].at, a[2].at, a[3].at, rows, width);
    return end(&call, NULL);
}

KERNEL(entropy) {
    BEGIN("fFF");
    size_t width = width_of(a[0], a[1]);
    REQUIRE(width && a[2].size == a[0].size);
    entropy_rows(a[0].at, a[1].at, a[2].at, a[1].size, width);
    return end(&call, NULL);
}

KERNEL(scale_rows) {
    BEGIN("ffF");
    size_t width = width_of(a[0], a[1]);
    REQUIRE(width && a[2].size == a[0].size);
    const float *values = a[0].at, *factors = a[1].at;
    for (size_t row = 0; row < a[1].size; row++)
        for (size_t i = row * width; i < (row + 1) * width; i++) ((float *)a[2].at)[i] = values[i] * factors[row];
    return end(&call, NULL);
}

KERNEL(surrogate) {
    BEGIN("fffFn");
    size_t rows = a[0].size;
    REQUIRE(a[1].size == rows && a[2].size == rows && a[3].size == rows);
    return end(&call, PyFloat_FromDouble(surrogate_rows(a[0].at, a[1].at, a[2].at, a[3].at, rows, a[4].number)));
}

KERNEL(huber) {
    BEGIN("ffi?f?Fnn");
    size_t rows = a[1].size, width = width_of(a[0], a[1]);
    REQUIRE(a[2].at ? width && a[2].size == rows && within(a[2].at, rows, width) : width == 1);
    REQUIRE((!a[3].at || a[3].size == rows) && a[4].size == a[0].size);
    double loss = huber_rows(a[0].at, a[1].at, a[2].at, a[3].at, a[4].at, rows, width, a[5].number, a[6].number);
    return end(&call, PyFloat_FromDouble(loss));
}

KERNEL(standardise) {
    BEGIN("Fn");
    standardise_rows(a[0].at, a[0].size, a[1].number);
    return end(&call, NULL);
}

KERNEL(adam) {
    BEGIN("FfFFnnnn");
    REQUIRE(a[1].size == a[0].size && a[2].size == a[0].size && a[3].size == a[0].size);
    adam_pass(a[0].at, a[1].at, a[2].at, a[3].at, a[0].size, a[4].number, a[5].number, a[6].number, a[7].number);
    return end(&call, NULL);
}

KERNEL(gap) {
    if (!require(count == 1 && PyByteArray_Check(given[0]))) return NULL;
    char *start = PyByteArray_AsString(given[0]);
    return PyLong_FromLong((char *)aligned(start) - start);
}

#define METHOD(name) {#name, (PyCFunction)name, METH_FASTCALL, NULL}
static PyMethodDef methods[] = {
    METHOD(forwards), METHOD(backwards), METHOD(choose), METHOD(score), METHOD(entropy), METHOD(scale_rows),
    METHOD(surrogate), METHOD(huber), METHOD(standardise), METHOD(adam), METHOD(gap), {NULL},
};
static struct PyModuleDef definition = {PyModuleDef_HEAD_INIT, "runner.toolkit.native", NULL, 0, methods};

#define JOINED(a, b) a##b
#define INIT(name) JOINED(PyInit_, name)
PyMODINIT_FUNC INIT(MODULE)(void) { return PyModule_Create(&definition); }
