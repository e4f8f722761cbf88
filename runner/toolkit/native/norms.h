/* Dropout, and then layer normalisation: of each row of a block, over its units. */
#include <math.h>

/* A layer norm, if `scale` is not NULL. Before it, the share `dropout` of the units is dropped. The totals may be NULL. */
typedef struct {
    float *scale, *shift, *scale_total, *shift_total, eps, dropout;
    unsigned seed;
} Norm;

typedef unsigned words __attribute__((vector_size(4 * LANES)));
enum { VECTORS = BLOCK / LANES };
#define EACH_VECTOR(j) UNROLLED for (int j = 0; j < VECTORS; j++) if (j * LANES < width)

/* `x` is one unit of `units`, in the rows from `row` on. What is dropped follows from its place, so no mask is kept. */
INLINE vector dropped(vector x, Norm norm, unsigned row, unsigned unit, unsigned units) {
    if (!norm.dropout) return x;
    words hash = (words){EACH_LANE(LANE, 0)} * units + (norm.seed + row * units + unit);
    hash = (hash ^ hash >> 16) * 0x85EBCA6Bu;
    hash = (hash ^ hash >> 13) * 0xC2B2AE35u;
    indices stays = (indices)(hash >> 8) >= (int)(norm.dropout * (1 << 24));
    return (vector)((indices)(x * (1 / (1 - norm.dropout))) & stays);
}

/* Adds `bias`, drops units and standardises each row, in place. One more line gets the inverse of each row's spread. */
INLINE void standardise_block(float *block, const float *bias, Norm norm, int units, int width, unsigned row) {
    vector mean[VECTORS] = {0}, inverse[VECTORS] = {0};
    float *line = block;
    for (int i = 0; i < units; i++, line += BLOCK) {
        float own = bias[i];
        EACH_VECTOR(j) mean[j] += AT(line + j * LANES) = dropped(AT(line + j * LANES) + own, norm, row + j * LANES, i, units);
    }
    EACH_VECTOR(j) mean[j] /= (float)units;
    for (const float *at = block; at < line; at += BLOCK)
        EACH_VECTOR(j) inverse[j] += (AT(at + j * LANES) - mean[j]) * (AT(at + j * LANES) - mean[j]);
    EACH_VECTOR(j) AT(line + j * LANES) = inverse[j];
    for (int k = 0; k < width; k++) line[k] = 1 / sqrtf(line[k] / units + norm.eps);
    EACH_VECTOR(j) inverse[j] = AT(line + j * LANES);
    for (float *at = block; at < line; at += BLOCK) EACH_VECTOR(j) AT(at + j * LANES) = (AT(at + j * LANES) - mean[j]) * inverse[j];
}

/* Takes `gradient` back through the scale and `standardise_block`, which left `standard`. It is zero outside `lines`. */
INLINE void unstandardise_block(float *gradient, List lines, const float *standard, Norm norm, int units, int width,
                                unsigned row) {
    vector mean[VECTORS] = {0}, along[VECTORS] = {0}, sums[LANES] = {0};
    for (int n = 0; n < lines.count; n += LANES) {
        for (int k = 0; k < LANES && n + k < lines.count; k++) {
            size_t start = (size_t)lines.at[n + k] * BLOCK;
            float scale = norm.scale[lines.at[n + k]];
            vector sum = {0};
            EACH_VECTOR(j) {
                vector slope = AT(gradient + start + j * LANES), product = slope * AT(standard + start + j * LANES);
                sum += product, mean[j] += slope * scale, along[j] += product * scale;
            }
            sums[k] = sum;
        }
        if (norm.scale_total) add_lanes(norm.scale_total, 1, lines.at + n, lines.count - n, sums);
    }
    EACH_VECTOR(j) mean[j] /= (float)units, along[j] /= (float)units;
    const float *inverse = standard + (size_t)units * BLOCK;
    for (int i = 0, n = 0; i < units; i++, gradient += BLOCK, standard += BLOCK) {
        if (n < lines.count && lines.at[n] == i) n++;
        else memset(gradient, 0, sizeof(float) * BLOCK);
        float scale = norm.scale[i];
        EACH_VECTOR(j) {
            vector slope = AT(gradient + j * LANES) * scale - mean[j] - AT(standard + j * LANES) * along[j];
            AT(gradient + j * LANES) = dropped(slope * AT(inverse + j * LANES), norm, row + j * LANES, i, units);
        }
    }
}
