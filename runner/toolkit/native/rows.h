/* Small sums over the rows of a batch, for which NumPy would need a dozen calls each. */
#include <math.h>
#include <stddef.h>
#include <stdint.h>
#include <string.h>

/* Fills `probs`, and returns the log of the sum of the exponentials, less the largest logit, which goes to `top`. */
static inline float softmax_row(const float *logits, float *probs, size_t width, float *top) {
    float most = logits[0], sum = 0;
    size_t best = 0;
    for (size_t i = 1; i < width; i++) best += (i - best) & -(size_t)(logits[i] > most), most = logits[best];
    /* The largest needs no exponential: it is 1, or NaN if that logit is not finite. */
    probs[best] = 1 + (most - most);
    for (size_t i = 1; i < width; i++) probs[i - (i <= best)] = expf(logits[i - (i <= best)] - most);
    for (size_t i = 0; i < width; i++) sum += probs[i];
    for (size_t i = 0; i < width; i++) probs[i] /= sum;
    *top = most;
    return logf(sum);
}

static void choose_rows(const float *logits, const double *uniform, int64_t *action, float *log_prob, float *probs,
                        size_t rows, size_t width) {
    for (size_t row = 0; row < rows; row++, logits += width) {
        float top, log_sum = softmax_row(logits, probs, width, &top);
        double left = uniform[row];
        size_t chosen = 0;
        /* Rounding may leave something over. That goes to the last option that has any chance. */
        for (size_t i = 0; i < width && left >= 0; left -= probs[i++]) chosen = probs[i] > 0 ? i : chosen;
        action[row] = chosen, log_prob[row] = logits[chosen] - top - log_sum;
    }
}

static void score_rows(const float *logits, const int64_t *action, float *log_prob, float *slope, size_t rows,
                       size_t width) {
    for (size_t row = 0; row < rows; row++, logits += width, slope += width) {
        float top, log_sum = softmax_row(logits, slope, width, &top);
        log_prob[row] = logits[action[row]] - top - log_sum;
        for (size_t i = 0; i < width; i++) slope[i] = (i == (size_t)action[row]) - slope[i];
    }
}

static void entropy_rows(const float *logits, float *entropy, float *slope, size_t rows, size_t width) {
    for (size_t row = 0; row < rows; row++, logits += width, slope += width) {
        float top, log_sum = softmax_row(logits, slope, width, &top), sum = 0;
        for (size_t i = 0; i < width; i++) sum -= slope[i] * (logits[i] - top - log_sum);
        for (size_t i = 0; i < width; i++) slope[i] *= -(logits[i] - top - log_sum + sum);
        entropy[row] = sum;
    }
}

static double surrogate_rows(const float *log_prob, const float *old, const float *advantage, float *slope, size_t rows,
                             float clip) {
    double sum = 0;
    for (size_t row = 0; row < rows; row++) {
        float ratio = expf(log_prob[row] - old[row]), loss = -advantage[row] / rows;
        float free = ratio * loss, held = (ratio < 1 - clip ? 1 - clip : ratio > 1 + clip ? 1 + clip : ratio) * loss;
        sum += held > free ? held : free, slope[row] = held > free ? 0 : free;
    }
    return sum;
}

static double huber_rows(const float *values, const float *target, const int64_t *column, const float *weight,
                         float *slope, size_t rows, size_t width, float limit, float scale) {
    double sum = 0;
    if (column) memset(slope, 0, sizeof(float) * rows * width);
    for (size_t row = 0; row < rows; row++) {
        size_t at = column ? row * width + column[row] : row;
        float error = values[at] - target[row], pull = error < -limit ? -limit : error > limit ? limit : error;
        slope[at] = pull * (weight ? weight[row] : 1) * (scale / rows);
        sum += slope[at] * (error - 0.5f * pull);
    }
    return sum;
}

/* With the quantiles innermost, and always this many, the loop is vectorised without reordering a sum. */
enum { QUANTILES_AT_ONCE = 32 };

/* One row's gradient, and its loss, both as `scale` times their sums over the pairs. */
static double quantile_row(const float *values, const float *atoms, float *slope, size_t size, size_t count, float limit,
                           float scale) {
    double sum = 0;
    for (size_t start = 0; start < size; start += QUANTILES_AT_ONCE) {
        size_t used = size - start < QUANTILES_AT_ONCE ? size - start : QUANTILES_AT_ONCE;
        float own[QUANTILES_AT_ONCE] = {0}, pulls[QUANTILES_AT_ONCE] = {0}, losses[QUANTILES_AT_ONCE] = {0};
        float fraction[QUANTILES_AT_ONCE], first = start + 0.5f, total = 0;
        memcpy(own, values + start, sizeof(float) * used);
        for (int i = 0; i < QUANTILES_AT_ONCE; i++) fraction[i] = (first + i) / size;
        for (size_t j = 0; j < count; j++)
            for (int i = 0; i < QUANTILES_AT_ONCE; i++) {
                float error = atoms[j] - own[i], low = error < limit ? error : limit, pull = low > -limit ? low : -limit;
                float weighted = pull * (error < 0 ? 1 - fraction[i] : fraction[i]);
                pulls[i] += weighted, losses[i] += weighted * (error - 0.5f * pull);
            }
        for (size_t i = 0; i < used; i++) slope[start + i] = -scale * pulls[i], total += losses[i];
        sum += total;
    }
    return scale * sum;
}

static void standardise_rows(float *values, size_t rows, double epsilon) {
    double mean = 0, squares = 0;
    for (size_t row = 0; row < rows; row++) mean += values[row];
    mean /= rows;
    for (size_t row = 0; row < rows; row++) squares += (values[row] - mean) * (values[row] - mean);
    double scale = 1 / (sqrt(squares / (rows - 1)) + epsilon);
    for (size_t row = 0; row < rows; row++) values[row] = (values[row] - mean) * scale;
}

static void discount_rows(const double *values, const double *decay, float *sums, double *totals, size_t rows,
                          size_t width) {
    while (rows--)
        for (size_t i = 0, at = rows * width; i < width; i++, at++) sums[at] = totals[i] = values[at] + decay[at] * totals[i];
}

static void adam_pass(float *restrict weights, const float *restrict gradient, float *restrict first,
                      float *restrict second, size_t size, float rate, double beta1, double beta2, float eps) {
    float keep1 = beta1, keep2 = beta2, take1 = 1 - beta1, take2 = 1 - beta2;
    for (size_t i = 0; i < size; i++) {
        first[i] = keep1 * first[i] + take1 * gradient[i];
        second[i] = keep2 * second[i] + take2 * gradient[i] * gradient[i];
        weights[i] -= rate * first[i] / (sqrtf(second[i]) + eps);
    }
}
