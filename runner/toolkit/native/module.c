/* The compiled kernels, as Python sees them. kernels.py says what each does, and has a twin of it in NumPy.
 * This file is built once for each instruction set, under the name MODULE. */
#define Py_LIMITED_API 0x030B0000
#define NPY_NO_DEPRECATED_API NPY_2_0_API_VERSION
#include <Python.h>
#include <numpy/arrayobject.h>
#include <stdlib.h>
#include <string.h>

#include "calls.h"
#include "columns.h"
#include "conversions.h"
#include "network.h"
#include "renorm.h"
#include "rows.h"

typedef struct {
    int depth, widest, norms;
    /* `lines` counts those of all the blocks that are kept for one block of the batch. */
    size_t inputs, outputs, lines, weights;
    Layer layers[DEEPEST];
} Network;

/* `given` is a tuple of kernels.Layer, and `totals` a tuple with an array or None for each of their arrays, or NULL. */
static int read_network(Network *net, Call *call, PyObject *given, PyObject *totals) {
    Py_ssize_t depth = PyTuple_Size(given), used = 0;
    if (!require(depth >= 1 && depth <= DEEPEST)) return 0;
    net->depth = depth, net->widest = BLOCK, net->norms = net->lines = net->weights = 0;
    for (int n = 0; n < depth; n++) {
        PyObject *parts = PyTuple_GetItem(given, n);
        int size = PyTuple_Size(parts), arrays = size == 3 ? 2 : 4;
        if (!require((size == 3 || size == 8 || size == 11) && (!totals || used + arrays <= PyTuple_Size(totals)))) return 0;
        Argument own[4], sums[4] = {0};
        int kind = PyLong_AsLong(PyTuple_GetItem(parts, 2));
        for (int k = 0; k < arrays; k++, used++) {
            own[k] = borrow(call, PyTuple_GetItem(parts, k + (k > 1)), 'f', 0);
            if (totals) sums[k] = borrow(call, PyTuple_GetItem(totals, used), 'F', 1);
            if (!require(own[k].size && own[k].size < INT_MAX / BLOCK && (!sums[k].at || sums[k].size == own[k].size))) return 0;
        }
        size_t outputs = own[1].size, inputs = own[0].size / outputs;
        if (!require(inputs * outputs == own[0].size && (!n || inputs == net->outputs))) return 0;
        Layer *layer = net->layers + n;
        *layer = (Layer){inputs, outputs, kind, own[0].at, own[1].at, sums[0].at, sums[1].at};
        if (!require((size == 11) == (PyTuple_Size(PyTuple_GetItem(given, 0)) == 11))) return 0;
        if (size == 11) {
            Argument state[3];
            for (int k = 0; k < 3; k++) state[k] = borrow(call, PyTuple_GetItem(parts, 6 + k), 'F', 0);
            double eps = PyFloat_AsDouble(PyTuple_GetItem(parts, 5)), momentum = PyFloat_AsDouble(PyTuple_GetItem(parts, 9));
            if (!require(own[2].size == inputs && own[3].size == inputs)) return 0;
            if (!require(state[0].size == inputs && state[1].size == inputs && state[2].size == 4 * inputs)) return 0;
            layer->renorm = (Renorm){own[2].at, own[3].at, sums[2].at, sums[3].at, state[0].at, state[1].at, state[2].at,
                                     eps, momentum, PyTuple_GetItem(parts, 10) == Py_True};
        } else if (size == 8) {
            double eps = PyFloat_AsDouble(PyTuple_GetItem(parts, 5)), dropout = PyFloat_AsDouble(PyTuple_GetItem(parts, 6));
            unsigned seed = PyLong_AsUnsignedLongMask(PyTuple_GetItem(parts, 7));
            if (!require(own[2].size == outputs && own[3].size == outputs && dropout >= 0 && dropout < 1)) return 0;
            layer->norm = (Norm){own[2].at, own[3].at, sums[2].at, sums[3].at, eps, dropout, seed}, net->norms++;
        }
        net->inputs = net->layers[0].inputs, net->outputs = outputs;
        net->widest = Py_MAX(net->widest, (int)Py_MAX(inputs, outputs));
        net->lines += outputs + norm_lines(layer) + (n ? 0 : inputs), net->weights += own[0].size;
    }
    return require(!totals || used == PyTuple_Size(totals));
}

/* No two numbers of rows have the same, so that a gradient with the wrong number is refused. */
static Py_ssize_t kept_bytes(const Network *net, size_t rows) {
    return 64 + (rows + BLOCK - 1) / BLOCK * 4 * BLOCK * net->lines + rows;
}

/* Runs every block, forwards from `given` to `found`, or backwards. With no `kept`, one block's worth is used again. */
static int run(Network *net, const float *given, float *found, size_t rows, float *kept, int backwards) {
    int renorms = net->layers->renorm.scale != NULL;
    size_t widest = net->widest, block = widest * BLOCK, own = kept ? 0 : net->lines * BLOCK;
    if (renorms && !require(rows < INT_MAX - BLOCK && (rows || !net->layers->renorm.momentum))) return 0;
    if (renorms) own = (rows + BLOCK - 1) / BLOCK * (backwards ? block : own);
    /* Packing a weight takes as long as a fifth of a block's product. */
    size_t packed = rows < 2 * BLOCK || (renorms && !backwards) ? 0 : (net->weights + 15) / 16 * 16;
    void *memory = malloc(64 + 4 * (packed + 2 * block + own + (STRIP + 4) * widest));
    if (!memory) return PyErr_NoMemory(), 0;
    float *unused = aligned(memory), *start = unused + packed, *panel = start + 2 * block + own;
    for (Layer *layer = net->layers + 1; packed && layer < net->layers + net->depth; layer++) {
        size_t from = backwards ? layer->outputs : layer->inputs, to = backwards ? layer->inputs : layer->outputs;
        if ((backwards ? layer : layer - 1)->kind == RELU && !(backwards && layer->norm.scale) && suits_sparse(from, to))
            pack(layer->packed = unused, layer->weight, from, to, backwards), unused += from * to;
    }
    int *lists = (int *)(panel + STRIP * widest);
    /* Whether what is kept is too large to stay in a core's own cache. */
    int streams = kept && rows * net->lines > 1 << 16;
    Ahead next = {0};
    Room room = {start, start + block, lists, lists + widest, lists + 2 * widest, {panel, lists + 3 * widest, .ahead = &next}};
    for (int i = 0; i < net->widest; i++) room.every[i] = i;
    /* Getting the interpreter back from another thread can take longer than a small network does. */
    PyThreadState *thread = rows * net->weights > 1 << 21 ? PyEval_SaveThread() : NULL;
    Blocks all = {kept ? kept : start + 2 * block, net->lines * BLOCK, rows};
    if (renorms && backwards) renorm_backwards(net->layers, net->depth, given, found, all, (Blocks){start + 2 * block, block, rows}, room);
    else if (renorms) renorm_forwards(net->layers, net->depth, given, found, all, room);
    else for (size_t row = 0; row < rows; row += BLOCK) {
        int count = Py_MIN(BLOCK, rows - row);
        room.row = row;
        float *blocks = kept ? kept + row * net->lines : start + 2 * block;
        if (streams && row + BLOCK < rows) next.at = blocks + BLOCK * net->lines, next.end = next.at + BLOCK * net->lines;
        if (backwards)
            block_backwards(net->layers, net->depth, blocks, given + row * net->outputs, count,
                            found ? found + row * net->inputs : NULL, room);
        else if (rows == 1 && !kept && !net->norms)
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
    BEGIN("ofo");
    REQUIRE(read_network(&net, &call, given[0], NULL));
    if (a[1].axes != 2 || (size_t)a[1].shape[1] != net.inputs) return end(&call, 0);
    npy_intp rows = a[1].shape[0];
    float *outputs = NULL;
    REQUIRE(hold(&call, new_tensor(2, (npy_intp[]){rows, net.outputs}, &outputs)) != NULL);
    PyObject *kept = given[2] == Py_True ? PyBytes_FromStringAndSize(NULL, kept_bytes(&net, rows)) : Py_NewRef(Py_None);
    if (hold(&call, kept)) run(&net, a[1].at, outputs, rows, kept == Py_None ? NULL : aligned(PyBytes_AsString(kept)), 0);
    return end(&call, 2);
}

KERNEL(backwards) {
    Network net;
    BEGIN("oofoo");
    REQUIRE(read_network(&net, &call, given[0], given[3]));
    npy_intp rows = a[2].size / net.outputs;
    REQUIRE(a[2].size == rows * net.outputs && PyBytes_Size(given[1]) == kept_bytes(&net, rows));
    float *back = given[4] == Py_True ? new_array(&call, 2, (npy_intp[]){rows, net.inputs}, NPY_FLOAT) : NULL;
    REQUIRE(1);
    run(&net, a[2].at, back, rows, aligned(PyBytes_AsString(given[1])), 1);
    return end(&call, back != NULL);
}

static int is_table(Argument table) { return table.axes == 2 && table.shape[1]; }

/* Whether `table` has a row for each item of `column`. */
static int spans(Argument table, Argument column) { return is_table(table) && (size_t)table.shape[0] == column.size; }

/* Whether each of `columns` is from 0 to `width` - 1. If not, an error is set. */
static int within(Argument columns, size_t width) {
    for (const int64_t *column = columns.at, *last = column + columns.size; column < last; column++)
        if ((uint64_t)*column >= width) {
            const char *message = "The action or column %lld was given, and it must be 0 to %zd.";
            return PyErr_Format(PyExc_ValueError, message, (long long)*column, (Py_ssize_t)width - 1), 0;
        }
    return 1;
}

KERNEL(choose) {
    BEGIN("fd");
    REQUIRE(spans(a[0], a[1]));
    float *probs = new_array(&call, 1, a[0].shape + 1, NPY_FLOAT);
    int64_t *action = new_array(&call, 1, a[0].shape, NPY_INT64);
    float *log_prob = new_array(&call, 1, a[0].shape, NPY_FLOAT);
    if (log_prob) choose_rows(a[0].at, a[1].at, action, log_prob, probs, a[0].shape[0], a[0].shape[1]);
    return end(&call, 2);
}

KERNEL(score) {
    BEGIN("fi");
    REQUIRE(spans(a[0], a[1]) && within(a[1], a[0].shape[1]));
    float *log_prob = new_array(&call, 1, a[0].shape, NPY_FLOAT), *slope = new_like(&call, a[0]);
    if (slope) score_rows(a[0].at, a[1].at, log_prob, slope, a[0].shape[0], a[0].shape[1]);
    return end(&call, 2);
}

KERNEL(entropy) {
    BEGIN("f");
    REQUIRE(is_table(a[0]));
    float *entropies = new_array(&call, 1, a[0].shape, NPY_FLOAT), *slope = new_like(&call, a[0]);
    if (slope) entropy_rows(a[0].at, entropies, slope, a[0].shape[0], a[0].shape[1]);
    return end(&call, 2);
}

KERNEL(scale_rows) {
    BEGIN("ff");
    REQUIRE(spans(a[0], a[1]));
    const float *values = a[0].at, *factors = a[1].at;
    float *scaled = new_like(&call, a[0]);
    for (size_t row = 0, width = a[0].shape[1]; scaled && row < a[1].size; row++)
        for (size_t i = row * width; i < (row + 1) * width; i++) scaled[i] = values[i] * factors[row];
    return end(&call, 1);
}

KERNEL(scale) {
    BEGIN("Fn");
    float *values = a[0].at, factor = a[1].number;
    for (size_t i = 0; i < a[0].size; i++) values[i] *= factor;
    return end(&call, 0);
}

KERNEL(scaled) {
    BEGIN("fn");
    const float *values = a[0].at, factor = a[1].number;
    float *scaled = new_like(&call, a[0]);
    for (size_t i = 0; scaled && i < a[0].size; i++) scaled[i] = values[i] * factor;
    return end(&call, 1);
}

KERNEL(clear) {
    BEGIN("F");
    memset(a[0].at, 0, 4 * a[0].size);
    return end(&call, 0);
}

KERNEL(surrogate) {
    BEGIN("fffn");
    size_t rows = a[0].size;
    REQUIRE(a[1].size == rows && a[2].size == rows);
    float *slope = new_like(&call, a[0]);
    if (slope) hold(&call, PyFloat_FromDouble(surrogate_rows(a[0].at, a[1].at, a[2].at, slope, rows, a[3].number)));
    return end(&call, 2);
}

KERNEL(huber) {
    BEGIN("ffi?f?nn");
    size_t rows = a[1].size, width = a[2].at && rows ? a[0].size / rows : 1;
    REQUIRE(a[0].size == rows * width && (!a[3].at || a[3].size == rows));
    REQUIRE(!a[2].at || (a[0].axes && (size_t)a[0].shape[0] == rows && a[2].size == rows && within(a[2], width)));
    float *slope = new_like(&call, a[0]);
    if (slope) hold(&call, PyFloat_FromDouble(huber_rows(a[0].at, a[1].at, a[2].at, a[3].at, slope, rows, width, a[4].number, a[5].number)));
    return end(&call, 2);
}

KERNEL(quantile_huber) {
    BEGIN("ffi?f?n");
    REQUIRE(a[0].axes == (a[2].at ? 3 : 2) && a[0].size && is_table(a[1]) && a[1].shape[0] == a[0].shape[0]);
    size_t rows = a[0].shape[0], size = a[0].shape[a[0].axes - 1], options = a[0].size / rows / size, atoms = a[1].shape[1];
    REQUIRE((!a[3].at || a[3].size == rows) && (!a[2].at || (a[2].size == rows && within(a[2], options))));
    const float *values = a[0].at, *target = a[1].at, *weight = a[3].at;
    const int64_t *column = a[2].at;
    float *slope = new_like(&call, a[0]);
    REQUIRE(1);
    if (column) memset(slope, 0, 4 * a[0].size);
    double sum = 0;
    for (size_t row = 0; row < rows; row++) {
        size_t at = (row * options + (column ? column[row] : 0)) * size;
        float scale = (weight ? weight[row] : 1) / (double)(rows * size * atoms);
        sum += quantile_row(values + at, target + row * atoms, slope + at, size, atoms, a[4].number, scale);
    }
    hold(&call, PyFloat_FromDouble(sum));
    return end(&call, 2);
}

KERNEL(standardise) {
    BEGIN("fn");
    float *standard = new_like(&call, a[0]);
    if (standard) standardise_rows(memcpy(standard, a[0].at, 4 * a[0].size), a[0].size, a[1].number);
    return end(&call, 1);
}

KERNEL(discounted_sums) {
    BEGIN("dd");
    REQUIRE(a[0].axes && a[0].size == a[1].size);
    size_t rows = a[0].shape[0], width = rows ? a[0].size / rows : 0;
    double *totals = new_array(&call, 1, (npy_intp[]){width}, NPY_DOUBLE);
    float *sums = new_like(&call, a[0]);
    if (sums) discount_rows(a[0].at, a[1].at, sums, memset(totals, 0, 8 * width), rows, width);
    return end(&call, 1);
}

KERNEL(adam) {
    BEGIN("FfFFnnnn");
    REQUIRE(a[1].size == a[0].size && a[2].size == a[0].size && a[3].size == a[0].size);
    adam_pass(a[0].at, a[1].at, a[2].at, a[3].at, a[0].size, a[4].number, a[5].number, a[6].number, a[7].number);
    return end(&call, 0);
}

#define METHOD(name) {#name, (PyCFunction)name, METH_FASTCALL, NULL}
static PyMethodDef methods[] = {
    METHOD(forwards), METHOD(backwards), METHOD(choose), METHOD(score), METHOD(entropy), METHOD(scale_rows),
    METHOD(scale), METHOD(scaled), METHOD(clear), METHOD(surrogate), METHOD(huber), METHOD(quantile_huber),
    METHOD(standardise), METHOD(discounted_sums), METHOD(adam),
    METHOD(use_torch), METHOD(small_tensor), METHOD(to_array), METHOD(read_steps), METHOD(write_row), METHOD(take_rows), METHOD(fingerprint), {NULL},
};
static struct PyModuleDef definition = {PyModuleDef_HEAD_INIT, "runner.toolkit.native", NULL, 0, methods};

#define JOINED(a, b) a##b
#define INIT(name) JOINED(PyInit_, name)
PyMODINIT_FUNC INIT(MODULE)(void) {
    import_array();
    return PyModule_Create(&definition);
}
