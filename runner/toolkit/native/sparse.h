/* A wide layer's product with the outputs of ReLUs or their gradients, of which about half are zero in any one row.
 *
 * Here a vector runs along the product's outputs, so each row can skip its own zeros. The terms that are left are added
 * in the order of `multiply`, so both give the same bits. */
#include <stdint.h>

/* A tile of the weights has an input for each bit of a mask, and as many outputs as eight vectors hold. */
enum { CHUNK = 64, SPAN = 8 * LANES, MOST_CHUNKS = 16 };

/* With longer vectors a tile outgrows the nearest cache, and with shorter ones nothing is gained. */
static int suits_sparse(int inputs, int outputs) {
    return LANES == 8 && inputs % CHUNK == 0 && inputs > CHUNK && inputs <= MOST_CHUNKS * CHUNK && outputs % SPAN == 0;
}

/* To [outputs / SPAN][inputs][SPAN], from [outputs][inputs] or, for the way back, from [inputs][outputs]. */
static void pack(float *packed, const float *weight, size_t inputs, size_t outputs, int backwards) {
    for (size_t i = 0; i < outputs; i += SPAN, packed += SPAN * inputs)
        if (!backwards) transpose(packed, SPAN, weight + i * inputs, inputs, SPAN, inputs);
        else for (size_t k = 0; k < inputs; k++) memcpy(packed + k * SPAN, weight + k * outputs + i, sizeof(float) * SPAN);
}

/* For each row, marks which of CHUNK lines of a block are `listed` and not zero. */
INLINE void mark_busy(uint64_t masks[BLOCK], const float *lines, uint64_t listed) {
    typedef unsigned bits __attribute__((vector_size(4 * LANES)));
    for (int j = 0; j < BLOCK; j += LANES) {
        bits low = {0}, high = {0};
        for (int k = 32; k--;) {
            low += low - (bits)(AT(lines + k * BLOCK + j) != 0);
            high += high - (bits)(AT(lines + (k + 32) * BLOCK + j) != 0);
        }
        for (int row = 0; row < LANES; row++) masks[j + row] = listed & ((uint64_t)high[row] << 32 | low[row]);
    }
}

/* `multiply` skips a line only where a whole strip is zero, and makes only the `wanted` outputs. But a term costs 1.4
 * times as much here. */
INLINE int is_faster(const uint64_t *masks, size_t inputs, size_t outputs, size_t wanted) {
    size_t by_row = 0, by_strip = 0;
    for (size_t j = 0; j < inputs / CHUNK * BLOCK; j += STRIP) {
        uint64_t any = 0;
        for (size_t row = j; row < j + STRIP; row++) any |= masks[row], by_row += __builtin_popcountll(masks[row]);
        by_strip += STRIP * __builtin_popcountll(any);
    }
    return 7 * by_row * outputs < 5 * by_strip * wanted;
}

/* As `multiply`, for whole blocks. Returns 0, with nothing done, if that would be faster. */
static int multiply_sparse(float *out, const float *packed, List outer, size_t outputs, const float *right, List inner,
                           size_t inputs) {
    uint64_t masks[MOST_CHUNKS * BLOCK], listed[MOST_CHUNKS] = {0};
    for (const int *k = inner.at; k < inner.at + inner.count; k++) listed[(size_t)*k / CHUNK] |= (uint64_t)1 << (size_t)*k % CHUNK;
    for (size_t k = 0; k < inputs; k += CHUNK) mark_busy(masks + k / CHUNK * BLOCK, right + k * BLOCK, listed[k / CHUNK]);
    if (!is_faster(masks, inputs, outputs, outer.count)) return 0;
    vector totals[BLOCK][8] __attribute__((aligned(64)));
    for (size_t i = 0; i < outputs; i += SPAN) {
        memset(totals, 0, sizeof totals);
        for (size_t k = 0; k < inputs; k += CHUNK, packed += CHUNK * SPAN)
            for (int row = 0; row < BLOCK; row++) {
                const float *values = right + k * BLOCK + row;
                vector sums[8];
                UNROLLED for (int j = 0; j < 8; j++) sums[j] = totals[row][j];
                for (uint64_t left = masks[k / CHUNK * BLOCK + row]; left; left &= left - 1) {
                    size_t line = __builtin_ctzll(left);
                    const float *weights = packed + line * SPAN;
                    OPAQUE(weights);
                    UNROLLED for (int j = 0; j < 8; j++) sums[j] += values[line * BLOCK] * AT(weights + j * LANES);
                }
                UNROLLED for (int j = 0; j < 8; j++) totals[row][j] = sums[j];
            }
        transpose(out + i * BLOCK, BLOCK, (float *)totals, SPAN, BLOCK, SPAN);
    }
    return 1;
}
