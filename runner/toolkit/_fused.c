/* Elementwise work on float32 [batch, width] arrays, each in one pass. kernels.py defines the same functions in
 * NumPy, which serve on machines without a compiler. */
#define Py_LIMITED_API 0x030B0000
#include <Python.h>
#include <math.h>

#if defined(__x86_64__) && defined(__linux__) && defined(__GLIBC__)
#define EVERY_CPU __attribute__((target_clones("avx512f", "fma", "default")))
#else
#define EVERY_CPU
#endif

enum { LINEAR, TANH, RELU };

/* Lambert's continued fraction for tanh, cut after 23. It is within 4e-7 of the truth, and passes NaN on. */
static inline float rational_tanh(float x) {
    x = x > 8.0f ? 8.0f : x;
    x = x < -8.0f ? -8.0f : x;
    float q = x * x;
    float above = 1 + q * (0.14492754f + q * (0.0049689441f + q * (5.8116305e-05f + q * (2.3740321e-07f + q * 2.4665268e-10f))));
    float below = 1 + q * (0.47826087f + q * (0.031055901f + q * (0.00061022121f + q * (4.2732577e-06f +
                           q * (9.4961283e-09f + q * 3.1622139e-12f)))));
    return x * above / below;
}

EVERY_CPU static void forwards(float *restrict values, const float *restrict bias, Py_ssize_t size, Py_ssize_t width,
                               int kind) {
    for (float *row = values; row < values + size; row += width) {
        if (kind == TANH)
            for (Py_ssize_t i = 0; i < width; i++) row[i] = rational_tanh(row[i] + bias[i]);
        else if (kind == RELU)
            for (Py_ssize_t i = 0; i < width; i++) row[i] = row[i] + bias[i] < 0 ? 0 : row[i] + bias[i];
        else
            for (Py_ssize_t i = 0; i < width; i++) row[i] += bias[i];
    }
}

EVERY_CPU static void backwards(float *gradient, const float *output, float *restrict bias_total,
                                Py_ssize_t size, Py_ssize_t width, int kind) {
    for (float *row = gradient; row < gradient + size; row += width, output += width) {
        if (kind == TANH)
            for (Py_ssize_t i = 0; i < width; i++) bias_total[i] += row[i] *= 1 - output[i] * output[i];
        else if (kind == RELU)
            for (Py_ssize_t i = 0; i < width; i++) bias_total[i] += row[i] = output[i] > 0 ? row[i] : 0;
        else
            for (Py_ssize_t i = 0; i < width; i++) bias_total[i] += row[i];
    }
}

static void normalise(float *restrict logits, float *restrict probs, Py_ssize_t size, Py_ssize_t width) {
    for (float *row = logits; width > 0 && row + width <= logits + size; row += width, probs += width) {
        float top = row[0], total = 0;
        for (Py_ssize_t i = 1; i < width; i++) top = row[i] > top ? row[i] : top;
        for (Py_ssize_t i = 0; i < width; i++) total += probs[i] = expf(row[i] -= top);
        float log_total = logf(total);
        for (Py_ssize_t i = 0; i < width; i++) row[i] -= log_total, probs[i] /= total;
    }
}

/* Borrows `count` float32 arrays. All but the last have one size, which the last one's divides. */
static int borrow(PyObject *const *arguments, Py_ssize_t given, Py_buffer *arrays, int count) {
    int held = 0, fits = given == count + 1;
    while (fits && held < count &&
           PyObject_GetBuffer(arguments[held], &arrays[held], PyBUF_C_CONTIGUOUS | PyBUF_WRITABLE | PyBUF_FORMAT) == 0)
        fits = arrays[held++].format[0] == 'f';
    if (fits && held == count && arrays[0].len == arrays[count - 2].len &&
        (arrays[count - 1].len ? arrays[0].len % arrays[count - 1].len : arrays[0].len) == 0)
        return 1;
    while (held) PyBuffer_Release(&arrays[--held]);
    if (!PyErr_Occurred()) PyErr_SetString(PyExc_ValueError, "expected float32 arrays of matching shapes, and a number");
    return 0;
}

static PyObject *give_back(Py_buffer *arrays, int count) {
    while (count) PyBuffer_Release(&arrays[--count]);
    return PyErr_Occurred() ? NULL : Py_NewRef(Py_None);
}

static PyObject *activate(PyObject *module, PyObject *const *arguments, Py_ssize_t given) {
    Py_buffer a[2];
    if (!borrow(arguments, given, a, 2)) return NULL;
    forwards(a[0].buf, a[1].buf, a[0].len / 4, a[1].len / 4, PyLong_AsLong(arguments[2]));
    return give_back(a, 2);
}

static PyObject *through(PyObject *module, PyObject *const *arguments, Py_ssize_t given) {
    Py_buffer a[3];
    if (!borrow(arguments, given, a, 3)) return NULL;
    backwards(a[0].buf, a[1].buf, a[2].buf, a[0].len / 4, a[2].len / 4, PyLong_AsLong(arguments[3]));
    return give_back(a, 3);
}

static PyObject *softmax(PyObject *module, PyObject *const *arguments, Py_ssize_t given) {
    Py_buffer a[2];
    if (!borrow(arguments, given, a, 2)) return NULL;
    normalise(a[0].buf, a[1].buf, Py_MIN(a[0].len, a[1].len) / 4, PyLong_AsLong(arguments[2]));
    return give_back(a, 2);
}

static PyMethodDef methods[] = {
    {"activate", (PyCFunction)activate, METH_FASTCALL, NULL},
    {"through", (PyCFunction)through, METH_FASTCALL, NULL},
    {"softmax", (PyCFunction)softmax, METH_FASTCALL, NULL},
    {NULL},
};
static struct PyModuleDef definition = {PyModuleDef_HEAD_INIT, "_fused", NULL, 0, methods};

PyMODINIT_FUNC PyInit__fused(void) { return PyModule_Create(&definition); }
