/* A multi-layer perceptron, forwards and backwards, one block of the batch at a time so that it stays in the cache. */
#include "products.h"
#include "norms.h"
#include "sparse.h"

enum { LINEAR, TANH, RELU };

/* For renorm.h, if `scale` is not NULL. kernels.Layer says what these are. */
typedef struct {
    float *scale, *shift, *scale_total, *shift_total, *mean, *variance, *used, eps, momentum;
    int corrects;
} Renorm;

/* `weight` is [outputs][inputs]. The totals are where the gradients are added, and `packed` is the weight for
 * `multiply_sparse`. Each may be NULL. */
typedef struct {
    int inputs, outputs, kind;
    float *weight, *bias, *weight_total, *bias_total, *packed;
    Norm norm;
    Renorm renorm;
} Layer;

/* The lines that `standardise_block` leaves. They are kept between the layer's input and its output. */
INLINE size_t norm_lines(const Layer *layer) { return layer->norm.scale ? layer->outputs + 1 : 0; }

/* Scratch memory: two blocks and a panel as tall as the widest layer, and three lists as long. `every` counts from 0.
 * `row` is the block's first in the batch. */
typedef struct {
    float *one, *other;
    int *every, *outer, *inner;
    Panel panel;
    unsigned row;
} Room;

/* Lambert's continued fraction for tanh, cut after 23. It is within 4e-7 of the truth, and passes NaN on. */
INLINE vector rational_tanh(vector x) {
    x = at_least(at_most(x, 8), -8);
    vector q = x * x;
    vector above = 1 + q * (0.14492754f + q * (0.0049689441f + q * (5.8116305e-05f + q * (2.3740321e-07f + q * 2.4665268e-10f))));
    vector below = 1 + q * (0.47826087f + q * (0.031055901f + q * (0.00061022121f + q * (4.2732577e-06f +
                            q * (9.4961283e-09f + q * 3.1622139e-12f)))));
    return x * above / below;
}

INLINE vector activated(vector x, int kind) { return kind == TANH ? rational_tanh(x) : kind == RELU ? at_least(x, 0) : x; }

INLINE void activate(float *block, const Layer *layer, int width, int kind) {
    for (int i = 0; i < layer->outputs; i++, block += BLOCK) {
        float bias = layer->bias[i];
        UNROLLED for (int j = 0; j < BLOCK; j += LANES)
            if (j < width) AT(block + j) = activated(AT(block + j) + bias, kind);
    }
}

/* In place of `activate`, for a layer with a norm. The output follows the norm's lines. */
INLINE void normalise(float *block, const Layer *layer, int width, unsigned row) {
    const Norm norm = layer->norm;
    const int units = layer->outputs, kind = layer->kind;
    standardise_block(block, layer->bias, norm, units, width, row);
    float *output = block + norm_lines(layer) * BLOCK;
    for (int i = 0; i < units; i++, block += BLOCK, output += BLOCK) {
        float scale = norm.scale[i], shift = norm.shift[i];
        for (int j = 0; j < width; j += LANES) AT(output + j) = activated(AT(block + j) * scale + shift, kind);
    }
}

/* `kept` gets a block for the input and for each layer's output, one after another. */
static void block_forwards(const Layer *layers, int depth, const float *inputs, int rows, float *outputs, float *kept,
                           Room room) {
    int width = padded(rows), size = layers->inputs;
    if (width > rows) memset(kept, 0, sizeof(float) * size * BLOCK);
    transpose(kept, BLOCK, inputs, size, rows, size);
    for (const Layer *layer = layers; layer < layers + depth; size = layer++->outputs) {
        float *next = kept + (size_t)size * BLOCK;
        List outer = {layer->outputs, room.every}, inner = {size, room.every};
        if (!(layer->packed && width == BLOCK && multiply_sparse(next, layer->packed, outer, outer.count, kept, inner, size)))
            multiply(next, (Matrix){layer->weight, size, 1}, outer, kept, inner, width, room.panel,
                     layer > layers && layer[-1].kind == TANH);
        if (layer->norm.scale && width == BLOCK) normalise(next, layer, BLOCK, room.row);
        else if (layer->norm.scale) normalise(next, layer, width, room.row);
        else if (layer->kind == TANH) activate(next, layer, width, TANH);
        else if (layer->kind == RELU) activate(next, layer, width, RELU);
        else activate(next, layer, width, LINEAR);
        kept = next + norm_lines(layer) * BLOCK;
    }
    transpose(outputs, size, kept, BLOCK, size, rows);
}

/* One row with no norms and nothing kept, as in acting. Vectors run along the weights. */
static void row_forwards(const Layer *layers, int depth, const float *inputs, float *outputs, Room room) {
    for (int n = 0; n < depth; n++) {
        const Layer layer = layers[n];
        float *next = n % 2 ? room.one : room.other;
        size_t size = layer.inputs, whole = size / LANES * LANES;
        memset(next, 0, sizeof(float) * padded(layer.outputs));
        for (int i = 0; i < layer.outputs; i++) {
            float sum = layer.bias[i];
            for (size_t k = whole; k < size; k++) sum += layer.weight[i * size + k] * inputs[k];
            next[i] = sum;
        }
        if (whole) add_dots(next, 1, layer.weight, size, (List){layer.outputs, room.every}, inputs, whole);
        for (int i = 0; i < layer.outputs; i += LANES) AT(next + i) = activated(AT(next + i), layer.kind);
        inputs = next;
    }
    memcpy(outputs, inputs, sizeof(float) * layers[depth - 1].outputs);
}

/* Takes `gradient` back through the activation that gave `output`, and adds each line's sum to `total`. */
INLINE void deactivate(float *gradient, const float *output, float *total, List lines, int width, int kind) {
    vector sums[LANES] = {0};
    for (int n = 0; n < lines.count; n += LANES) {
        for (int k = 0; k < LANES && n + k < lines.count; k++) {
            size_t start = (size_t)lines.at[n + k] * BLOCK;
            vector sum = {0};
            UNROLLED for (int j = 0; j < BLOCK; j += LANES) {
                if (j == width) break;
                vector slope = AT(gradient + start + j), value = AT(output + start + j);
                if (kind == TANH) slope *= 1 - value * value;
                if (kind == RELU) slope = (vector)((indices)slope & (value > 0));
                AT(gradient + start + j) = slope;
                sum += slope;
            }
            sums[k] = sum;
        }
        if (total) add_lanes(total, 1, lines.at + n, lines.count - n, sums);
    }
}

static void add_weight_gradient(const Layer *layer, const float *gradient, List lines, const float *input, int rows,
                                Room room) {
    size_t size = layer->inputs;
    float *total = layer->weight_total;
    /* Turning the input round is not worth it for a few sums. */
    if (size < THIN) {
        for (size_t k = 0; k < size; k++) add_dots(total + k, size, gradient, BLOCK, lines, input + k * BLOCK, padded(rows));
        return;
    }
    if (lines.count < 4) {
        for (int *i = lines.at; i < lines.at + lines.count; i++)
            add_dots(total + *i * size, 1, input, BLOCK, (List){size, room.every}, gradient + *i * BLOCK, padded(rows));
        return;
    }
    Matrix left = {gradient, BLOCK, 1};
    Panel turned = {room.panel.values, room.every, rows, 0, room.panel.ahead};
    size_t start = 0;
    for (int part; start + LANES <= size; start += part) {
        part = start + STRIP <= size ? STRIP : LANES;
        transpose(turned.values, part, input + start * BLOCK, BLOCK, part, padded(rows));
        strip((Result){total + start, size, 1}, left, lines, turned, part);
    }
    if (start == size) return;
    /* A whole vector would reach into the next line of the total. */
    memset(turned.values, 0, sizeof(vector) * BLOCK);
    transpose(turned.values, LANES, input + start * BLOCK, BLOCK, size - start, padded(rows));
    strip((Result){room.other, LANES}, left, lines, turned, LANES);
    for (int *i = lines.at; i < lines.at + lines.count; i++)
        for (size_t k = start; k < size; k++) total[*i * size + k] += room.other[*i * LANES + k - start];
}

/* `kept` is as block_forwards left it. The gradient with respect to the inputs goes to `back`, unless that is NULL. */
static void block_backwards(const Layer *layers, int depth, const float *kept, const float *gradient, int rows,
                            float *back, Room room) {
    int width = padded(rows), size = layers[depth - 1].outputs;
    for (int n = 0; n < depth; n++) kept += (layers[n].inputs + norm_lines(layers + n)) * BLOCK;
    if (width > rows) memset(room.one, 0, sizeof(float) * size * BLOCK);
    transpose(room.one, BLOCK, gradient, size, rows, size);
    List lines = {size, room.every};
    for (const Layer *layer = layers + depth; layer-- > layers;) {
        float *total = layer->norm.scale ? layer->norm.shift_total : layer->bias_total;
        if (layer->kind == TANH) deactivate(room.one, kept, total, lines, width, TANH);
        else if (layer->kind == RELU) deactivate(room.one, kept, total, lines, width, RELU);
        else deactivate(room.one, kept, total, lines, width, LINEAR);
        if (layer->norm.scale) {
            kept -= norm_lines(layer) * BLOCK;
            if (width == BLOCK) unstandardise_block(room.one, lines, kept, layer->norm, size, BLOCK, room.row);
            else unstandardise_block(room.one, lines, kept, layer->norm, size, width, room.row);
            lines = (List){size, room.every};
            if (layer->bias_total) deactivate(room.one, kept, layer->bias_total, lines, width, LINEAR);
        }
        size = layer->inputs, kept -= (size_t)size * BLOCK;
        if (layer->weight_total) add_weight_gradient(layer, room.one, lines, kept, rows, room);
        if (layer == layers && !back) return;
        List below = {size, room.every};
        if (layer > layers && layer[-1].kind == RELU) below.at = room.outer, list_busy(&below, kept, size, width);
        if (!(layer->packed && width == BLOCK && multiply_sparse(room.other, layer->packed, below, size, room.one, lines, layer->outputs)))
            multiply(room.other, (Matrix){layer->weight, 1, size}, below, room.one, lines, width, room.panel,
                     layer->kind == TANH || layer->norm.scale);
        room = (Room){room.other, room.one, room.every, room.inner, room.outer, room.panel, room.row}, lines = below;
    }
    transpose(back, size, room.one, BLOCK, size, rows);
}
