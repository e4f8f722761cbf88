/* Matrix products on blocks: up to BLOCK rows of a batch, laid out as [unit][BLOCK].
 *
 * In that layout a vector runs along the batch. So torch's weights are read where they lie, with no packing; a layer
 * of two units fills its vectors as a wide one does; and a silent unit is a line that can be left out. Each sum runs in
 * one fixed order, whatever the arrays' alignment. */
#include <stddef.h>
#include <string.h>

/* WIDE vectors, times six lines, is as many sums as the registers hold. */
#if defined(__AVX512F__)
#define LANES 16
#define WIDE 4
#define ZIP(s) s, s + 16, s + 1, s + 17, s + 2, s + 18, s + 3, s + 19, s + 4, s + 20, s + 5, s + 21, s + 6, s + 22, s + 7, s + 23
#elif defined(__AVX2__)
#define LANES 8
#define WIDE 2
#define ZIP(s) s, s + 8, s + 1, s + 9, s + 2, s + 10, s + 3, s + 11
#else
#define LANES 4
#define WIDE 2
#define ZIP(s) s, s + 4, s + 1, s + 5
#endif
enum { BLOCK = 64, LINES = 6 };

typedef float vector __attribute__((vector_size(4 * LANES), aligned(4), may_alias));
typedef int indices __attribute__((vector_size(4 * LANES)));
#define AT(address) (*(vector *)(address))
#define INLINE static inline __attribute__((always_inline))
#define UNROLLED _Pragma("GCC unroll 16")
#ifdef __clang__
#define SHUFFLE(a, b, ...) __builtin_shufflevector(a, b, __VA_ARGS__)
#else
#define SHUFFLE(a, b, ...) __builtin_shuffle(a, b, (indices){__VA_ARGS__})
#endif

INLINE int padded(int count) { return (count + LANES - 1) / LANES * LANES; }

/* to[j][i] = from[i][j], for a `from` of `height` lines and `width` columns. */
static void transpose(float *to, size_t to_step, const float *from, size_t from_step, int height, int width) {
    int tall = height / LANES * LANES, wide = width / LANES * LANES;
    for (int i = 0; i < tall; i += LANES)
        for (int j = 0; j < wide; j += LANES) {
            vector old[LANES], new[LANES];
            UNROLLED for (int k = 0; k < LANES; k++) old[k] = AT(from + (i + k) * from_step + j);
            UNROLLED for (int round = 1; round < LANES; round *= 2) {
                UNROLLED for (int k = 0; k < LANES / 2; k++) {
                    new[2 * k] = SHUFFLE(old[k], old[k + LANES / 2], ZIP(0));
                    new[2 * k + 1] = SHUFFLE(old[k], old[k + LANES / 2], ZIP(LANES / 2));
                }
                UNROLLED for (int k = 0; k < LANES; k++) old[k] = new[k];
            }
            UNROLLED for (int k = 0; k < LANES; k++) AT(to + (j + k) * to_step + i) = old[k];
        }
    for (int j = tall == height ? wide : 0; j < width; j++)
        for (int i = j < wide ? tall : 0; i < height; i++) to[j * to_step + i] = from[i * from_step + j];
}

/* Line numbers. */
typedef struct { int count, *at; } List;

/* Lists the lines of a block that are not all zero. In a trained ReLU network that is often under half of them. */
static void list_busy(List *list, const float *block, int lines, int width) {
    int count = 0;
    for (int line = 0; line < lines; line++, block += BLOCK) {
        indices any = {0};
        for (int j = 0; j < width; j += LANES) any |= AT(block + j) != 0;
        int found = 0;
        for (int lane = 0; lane < LANES; lane++) found |= any[lane];
        list->at[count] = line;
        count += found != 0;
    }
    list->count = count;
}

/* A matrix whose entry (i, k) is at[i * line_step + k * step]. */
typedef struct { const float *at; size_t line_step, step; } Matrix;

INLINE void tile(float *out, Matrix left, const int *which, const float *right, List inner, int lines, int vectors) {
    vector sums[LINES][WIDE];
    const float *starts[LINES];
    UNROLLED for (int i = 0; i < lines; i++) {
        starts[i] = left.at + which[i] * left.line_step;
        UNROLLED for (int j = 0; j < vectors; j++) sums[i][j] = (vector){0};
    }
    for (int n = 0; n < inner.count; n++) {
        size_t k = inner.at[n];
        UNROLLED for (int i = 0; i < lines; i++) {
            float factor = starts[i][k * left.step];
            UNROLLED for (int j = 0; j < vectors; j++) sums[i][j] += factor * AT(right + k * BLOCK + j * LANES);
        }
    }
    UNROLLED for (int i = 0; i < lines; i++)
        UNROLLED for (int j = 0; j < vectors; j++) AT(out + (size_t)which[i] * BLOCK + j * LANES) = sums[i][j];
}

INLINE void strip(float *out, Matrix left, List outer, const float *right, List inner, int vectors) {
    int i = 0;
    for (; i + LINES <= outer.count; i += LINES) tile(out, left, outer.at + i, right, inner, LINES, vectors);
    for (; i + 2 <= outer.count; i += 2) tile(out, left, outer.at + i, right, inner, 2, vectors);
    if (i < outer.count) tile(out, left, outer.at + i, right, inner, 1, vectors);
}

/* out[i] = the sum over k in `inner` of left(i, k) * right[k], for i in `outer`. `out` and `right` are blocks. */
static void multiply(float *out, Matrix left, List outer, const float *right, List inner, int width) {
    int j = 0;
    for (; j + WIDE * LANES <= width; j += WIDE * LANES) strip(out + j, left, outer, right + j, inner, WIDE);
    for (; j < width; j += LANES) strip(out + j, left, outer, right + j, inner, 1);
}

/* Vectors whose lanes are each to be summed into a float. LANES at a time take a quarter of the shuffles. */
typedef struct {
    vector values[LANES];
    float *targets[LANES];
    int count;
} Sums;

static void settle(Sums *sums) {
    vector tree[LANES];
    UNROLLED for (int k = 0; k < LANES; k++) tree[k] = k < sums->count ? sums->values[k] : (vector){0};
    UNROLLED for (int half = LANES / 2; half; half /= 2)
        UNROLLED for (int k = 0; k < half; k++)
            tree[k] = SHUFFLE(tree[k], tree[k + half], ZIP(0)) + SHUFFLE(tree[k], tree[k + half], ZIP(LANES / 2));
    float totals[LANES];
    AT(totals) = tree[0];
    for (int k = 0; k < sums->count; k++) *sums->targets[k] += totals[k];
    sums->count = 0;
}

INLINE void add_lanes(Sums *sums, vector values, float *target) {
    int count = sums->count;
    sums->values[count] = values, sums->targets[count] = target, sums->count = count + 1;
    if (count + 1 == LANES) settle(sums);
}

/* The lanes of a dot product. `length` is a multiple of LANES. */
INLINE vector products(const float *one, const float *other, size_t length) {
    vector sums = {0};
    if (length == BLOCK) {
        UNROLLED for (size_t j = 0; j < BLOCK; j += LANES) sums += AT(one + j) * AT(other + j);
    } else
        for (size_t j = 0; j < length; j += LANES) sums += AT(one + j) * AT(other + j);
    return sums;
}
