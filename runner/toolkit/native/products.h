/* Matrix products on blocks: up to BLOCK rows of a batch, laid out as [unit][BLOCK].
 *
 * In that layout a vector runs along the batch. So torch's weights are read where they lie, with no packing; a layer
 * of two units fills its vectors as a wide one does; and a silent unit is a line that can be left out. Each sum runs in
 * one fixed order, whatever the arrays' alignment. */
#include <stddef.h>
#include <string.h>
#ifdef __AVX2__
#include <immintrin.h>
#endif

/* WIDE vectors, times six lines, is as many sums as the registers hold. */
#if defined(__AVX512F__)
#define LANES 16
#define WIDE 4
#define EACH_LANE(f, d) EIGHT(f, 0, d), EIGHT(f, 8, d)
#elif defined(__AVX2__)
#define LANES 8
#define WIDE 2
#define EACH_LANE(f, d) EIGHT(f, 0, d)
#else
#define LANES 4
#define WIDE 2
#define EACH_LANE(f, d) FOUR(f, 0, d)
#endif
enum { BLOCK = 64, LINES = 6, STRIP = WIDE * LANES, THIN = 8, AHEAD = 16 * STRIP };

typedef float vector __attribute__((vector_size(4 * LANES), aligned(4), may_alias));
typedef int indices __attribute__((vector_size(4 * LANES)));
typedef long long pairs __attribute__((vector_size(4 * LANES)));
#define AT(address) (*(vector *)(address))
#define INLINE static inline __attribute__((always_inline))
#define UNROLLED _Pragma("GCC unroll 16")
/* Hides how a value came about. The compiler would otherwise derive many more from it than there are registers. */
#define OPAQUE(value) __asm__("" : "+r"(value))
#ifdef __clang__
#define SHUFFLE(a, b, ...) __builtin_shufflevector(a, b, __VA_ARGS__)
#else
#define SHUFFLE(a, b, ...) __builtin_shuffle(a, b, (indices){__VA_ARGS__})
#endif

#define FOUR(f, n, d) f(n, d), f(n + 1, d), f(n + 2, d), f(n + 3, d)
#define EIGHT(f, n, d) FOUR(f, n, d), FOUR(f, n + 4, d)
#define LANE(lane, d) (lane)
#define EVEN(lane, d) ((lane) & (d) ? LANES + (lane) - (d) : (lane))
#define ODD(lane, d) ((lane) & (d) ? LANES + (lane) : (lane) + (d))

/* Cuts `a` and `b` into runs of `d` lanes, and swaps each odd run of `a` with the even run of `b` before it. */
INLINE void swap_runs(vector *a, vector *b, int d) {
    vector one = *a, other = *b;
#define SWAP(n) if (d == n) *a = SHUFFLE(one, other, EACH_LANE(EVEN, n)), *b = SHUFFLE(one, other, EACH_LANE(ODD, n));
    SWAP(1) SWAP(2)
#if LANES > 4
    SWAP(4)
#endif
#if LANES > 8
    SWAP(8)
#endif
}

INLINE int padded(int count) { return (count + LANES - 1) / LANES * LANES; }

/* to[j][i] = from[i][j], for a `from` of `height` lines and `width` columns. */
static void transpose(float *restrict to, size_t to_step, const float *restrict from, size_t from_step, int height,
                      int width) {
    /* A whole block of a few units. With the sizes known, the compiler makes shuffles of these. */
#define NARROW(units) \
    if (height == BLOCK && width == units && to_step == BLOCK && from_step == units) { \
        for (int i = 0; i < BLOCK; i++) UNROLLED for (int j = 0; j < units; j++) to[j * BLOCK + i] = from[i * units + j]; \
        return; \
    }
    NARROW(1) NARROW(2) NARROW(4)
    int tall = height / LANES * LANES, wide = width / LANES * LANES;
    for (int i = 0; i < tall; i += LANES)
        for (int j = 0; j < wide; j += LANES) {
            vector square[LANES];
            UNROLLED for (int k = 0; k < LANES; k++) square[k] = AT(from + (i + k) * from_step + j);
            UNROLLED for (int d = LANES / 2; d; d /= 2)
                UNROLLED for (int k = 0; k < LANES; k++)
                    if (!(k & d)) swap_runs(square + k, square + k + d, d);
            UNROLLED for (int k = 0; k < LANES; k++) AT(to + (j + k) * to_step + i) = square[k];
        }
    for (int j = tall == height ? wide : 0; j < width; j++)
        for (int i = j < wide ? tall : 0; i < height; i++) to[j * to_step + i] = from[i * from_step + j];
}

INLINE int any_set(pairs bits) {
#if defined(__AVX512F__)
    return _mm512_test_epi32_mask(bits, bits) != 0;
#elif defined(__AVX2__)
    return !_mm256_testz_si256(bits, bits);
#else
    long long found = 0;
    for (int k = 0; k < LANES / 2; k++) found |= bits[k];
    return found != 0;
#endif
}

/* Both pass NaN on. */
INLINE vector at_least(vector x, float bound) {
#if defined(__AVX512F__)
    return _mm512_max_ps(_mm512_set1_ps(bound), x);
#elif defined(__AVX2__)
    return _mm256_max_ps(_mm256_set1_ps(bound), x);
#else
    for (int k = 0; k < LANES; k++) x[k] = x[k] < bound ? bound : x[k];
    return x;
#endif
}

INLINE vector at_most(vector x, float bound) {
#if defined(__AVX512F__)
    return _mm512_min_ps(_mm512_set1_ps(bound), x);
#elif defined(__AVX2__)
    return _mm256_min_ps(_mm256_set1_ps(bound), x);
#else
    return -at_least(-x, -bound);
#endif
}

/* Line numbers. */
typedef struct { int count, *at; } List;

/* Lists the lines of a block that are not all zero. In a trained ReLU network that is often under half of them. */
static void list_busy(List *list, const float *block, int lines, int width) {
    int count = 0;
    for (int line = 0; line < lines; line++, block += BLOCK) {
        pairs bits = {0};
        for (int j = 0; j < width; j += LANES) bits |= (pairs)AT(block + j);
        list->at[count] = line;
        count += any_set(bits);
    }
    list->count = count;
}

/* A matrix whose entry (i, k) is at[i * line_step + k * step]. */
typedef struct { const float *at; size_t line_step, step; } Matrix;

/* Where a product goes: line i starts at at[i * step], and is replaced or added to. */
typedef struct { float *at; size_t step; int adds; } Result;

/* Memory that the next block of the batch will need. Each tile asks for a little, so that it arrives meanwhile. */
typedef struct { const float *at, *end; } Ahead;

INLINE void fetch_ahead(Ahead *ahead) {
    if (!ahead || ahead->at >= ahead->end) return;
    UNROLLED for (int k = 0; k < AHEAD; k += 16) __builtin_prefetch(ahead->at + k, 0, 2);
    ahead->at += AHEAD;
}

/* The busy lines of one strip of a block, side by side so that they stay in the nearest cache. `offsets` says where
 * each one's factor lies in a line of the left matrix. Lines that are `in_place` still lie in their block. */
typedef struct { float *values; int *offsets, count, in_place; Ahead *ahead; } Panel;

INLINE int gather(Panel panel, const float *block, List lines, size_t step, int vectors) {
    int count = 0;
    for (int n = 0; n < lines.count; n++) {
        size_t line = lines.at[n];
        pairs bits = {0};
        UNROLLED for (int j = 0; j < vectors; j++)
            bits |= (pairs)(AT(panel.values + (count * vectors + j) * LANES) = AT(block + line * BLOCK + j * LANES));
        panel.offsets[count] = line * step;
        count += any_set(bits);
    }
    return count;
}

typedef vector Sums[LINES][WIDE];

INLINE void add_term(Sums sums, const float **starts, size_t offset, const float *values, int lines, int vectors) {
    vector right[WIDE];
    UNROLLED for (int j = 0; j < vectors; j++) right[j] = AT(values + j * LANES);
    UNROLLED for (int i = 0; i < lines; i++) {
        vector left = starts[i][offset] - (vector){0};
        UNROLLED for (int j = 0; j < vectors; j++)
#ifdef __AVX2__
            /* Left to itself, GCC moves the sums from register to register, and spills some. */
            __asm__ volatile("vfmadd231ps %2, %1, %0" : "+v"(sums[i][j]) : "v"(left), "v"(right[j]));
#else
            sums[i][j] += left * right[j];
#endif
    }
}

/* Terms go four at a time: where a core is shared, each instruction of a loop costs as much as a multiplication. */
INLINE void tile(Result out, Matrix left, const int *which, Panel right, int lines, int vectors, int step) {
    Sums sums;
    const float *starts[LINES], *values = right.values;
    UNROLLED for (int i = 0; i < lines; i++) {
        starts[i] = left.at + which[i] * left.line_step;
        OPAQUE(starts[i]);
        UNROLLED for (int j = 0; j < vectors; j++) sums[i][j] = (vector){0};
    }
    const int *offset = right.offsets, *end = offset + right.count;
    for (const int *fours = end - right.count % 4; offset < fours; offset += 4, values += 4 * step) {
        OPAQUE(values);
        UNROLLED for (int n = 0; n < 4; n++) add_term(sums, starts, offset[n], values + n * step, lines, vectors);
    }
    for (; offset < end; offset++, values += step) add_term(sums, starts, *offset, values, lines, vectors);
    UNROLLED for (int i = 0; i < lines; i++) {
        float *to = out.at + which[i] * out.step;
        if (out.adds) UNROLLED for (int j = 0; j < vectors; j++) AT(to + j * LANES) += sums[i][j];
        else UNROLLED for (int j = 0; j < vectors; j++) AT(to + j * LANES) = sums[i][j];
    }
}

INLINE void tiles(Result out, Matrix left, List outer, Panel panel, int vectors, int step) {
    int i = 0;
    for (; i + LINES <= outer.count; i += LINES) fetch_ahead(panel.ahead), tile(out, left, outer.at + i, panel, LINES, vectors, step);
    if (i + 4 <= outer.count) tile(out, left, outer.at + i, panel, 4, vectors, step), i += 4;
    if (i + 2 <= outer.count) tile(out, left, outer.at + i, panel, 2, vectors, step), i += 2;
    if (i < outer.count) tile(out, left, outer.at + i, panel, 1, vectors, step);
}

/* One strip of a product, whose `width` is STRIP or LANES. */
__attribute__((noinline)) static void strip(Result out, Matrix left, List outer, Panel panel, int width) {
    if (width != STRIP) tiles(out, left, outer, panel, 1, LANES);
    else if (panel.in_place) tiles(out, left, outer, panel, WIDE, BLOCK);
    else tiles(out, left, outer, panel, WIDE, STRIP);
}

/* A whole line of the result at a time, for a product too thin to repay the panel and the tiles. */
static void multiply_thin(float *out, Matrix left, List outer, const float *right, List inner) {
    for (const int *i = outer.at; i < outer.at + outer.count; i++) {
        vector sums[BLOCK / LANES] = {0};
        for (const int *k = inner.at; k < inner.at + inner.count; k++) {
            float factor = left.at[*i * left.line_step + *k * left.step];
            const float *line = right + (size_t)*k * BLOCK;
            OPAQUE(line);
            UNROLLED for (int j = 0; j < BLOCK / LANES; j++) sums[j] += factor * AT(line + j * LANES);
        }
        UNROLLED for (int j = 0; j < BLOCK / LANES; j++) AT(out + (size_t)*i * BLOCK + j * LANES) = sums[j];
    }
}

/* out[i] = the sum over k in `inner` of left(i, k) * right[k], for i in `outer`. `out` and `right` are blocks.
 * A `dense` one has all its lines in `inner`, and none is silent. */
static void multiply(float *out, Matrix left, List outer, const float *right, List inner, int width, Panel panel,
                     int dense) {
    if (width == BLOCK && (outer.count < THIN || inner.count < THIN)) {
        multiply_thin(out, left, outer, right, inner);
        return;
    }
    /* Such a block fits in the nearest cache as it is. */
    if (dense && width == BLOCK && inner.count <= BLOCK) {
        for (int k = 0; k < inner.count; k++) panel.offsets[k] = k * left.step;
        for (int j = 0; j < BLOCK; j += STRIP)
            strip((Result){out + j, BLOCK}, left, outer, (Panel){(float *)right + j, panel.offsets, inner.count, 1, panel.ahead}, STRIP);
        return;
    }
    for (int j = 0, part; j < width; j += part) {
        part = j + STRIP <= width ? STRIP : LANES;
        panel.count = part == STRIP ? gather(panel, right + j, inner, left.step, WIDE) : gather(panel, right + j, inner, left.step, 1);
        strip((Result){out + j, BLOCK}, left, outer, panel, part);
    }
}

/* Adds the sum of each vector's lanes to totals[which[k] * step]. LANES at a time take a quarter of the shuffles. */
INLINE void add_lanes(float *totals, size_t step, const int *which, int count, vector tree[LANES]) {
    UNROLLED for (int half = LANES / 2; half; half /= 2)
        UNROLLED for (int k = 0; k < half; k++) swap_runs(tree + k, tree + k + half, half), tree[k] += tree[k + half];
    float sums[LANES];
    AT(sums) = tree[0];
    for (int k = 0; k < count && k < LANES; k++) totals[which[k] * step] += sums[k];
}

/* Adds the dot product of `other` and line i of `left` to totals[i * step], for i in `lines`. `length` is a multiple of
 * LANES. */
static void add_dots(float *totals, size_t step, const float *left, size_t line_step, List lines, const float *other,
                     size_t length) {
    for (int n = 0; n < lines.count; n += LANES) {
        vector sums[LANES];
        if (line_step == BLOCK && length == BLOCK && n + LANES <= lines.count && lines.at[n + LANES - 1] - lines.at[n] < LANES) {
            /* Whole lines of a block that follow one another lie at fixed offsets, which saves half the instructions. */
            const float *first = left + (size_t)lines.at[n] * BLOCK;
            UNROLLED for (int k = 0; k < LANES; k++) sums[k] = (vector){0};
            UNROLLED for (int j = 0; j < BLOCK; j += LANES)
                UNROLLED for (int k = 0; k < LANES; k++) sums[k] += AT(first + k * BLOCK + j) * AT(other + j);
            add_lanes(totals + lines.at[n] * step, step, (int[]){EACH_LANE(LANE, 0)}, LANES, sums);
            continue;
        }
        const float *starts[LANES];
        UNROLLED for (int k = 0; k < LANES; k++)
            sums[k] = (vector){0}, starts[k] = left + lines.at[n + k < lines.count ? n + k : n] * line_step;
        for (size_t j = 0; j < length; j += LANES)
            UNROLLED for (int k = 0; k < LANES; k++) sums[k] += AT(starts[k] + j) * AT(other + j);
        add_lanes(totals, step, lines.at + n, lines.count - n, sums);
    }
}
