/* A multi-layer perceptron, forwards and backwards, one block of the batch at a time so that it stays in the cache. */
#include "products.h"

enum { LINEAR, TANH, RELU };

/* `weight` is [outputs][inputs]. The totals are where the gradients are added, or NULL. */
typedef struct {
    int inputs, outputs, kind;
    float *weight, *bias, *weight_total, *bias_total;
} Layer;

/* Scratch memory: two blocks as tall as the widest layer, and three lists as long. `every` counts up from 0. */
typedef struct {
    float *one, *other;
    int *every, *outer, *inner;
} Room;

/* Lambert's continued fraction for tanh, cut after 23. It is within 4e-7 of the truth, and passes NaN on. */
INLINE float rational_tanh(float x) {
    x = x > 8.0f ? 8.0f : x;
    x = x < -8.0f ? -8.0f : x;
    float q = x * x;
    float above = 1 + q * (0.14492754f + q * (0.0049689441f + q * (5.8116305e-05f + q * (2.3740321e-07f + q * 2.4665268e-10f))));
    float below = 1 + q * (0.47826087f + q * (0.031055901f + q * (0.00061022121f + q * (4.2732577e-06f +
                           q * (9.4961283e-09f + q * 3.1622139e-12f)))));
    return x * above / below;
}

INLINE float activated(float x, int kind) { return kind == TANH ? rational_tanh(x) : kind == RELU && x < 0 ? 0 : x; }

INLINE void activate(float *restrict block, const Layer *layer, int width, int kind) {
    for (int i = 0; i < layer->outputs; i++, block += BLOCK) {
        float bias = layer->bias[i];
        for (float *part = block; part < block + width; part += LANES)
            for (int j = 0; j < LANES; j++) part[j] = activated(part[j] + bias, kind);
    }
}

/* `kept` gets a block for the input and for each layer's output, one after another. */
static void block_forwards(const Layer *layers, int depth, const float *inputs, int rows, float *outputs, float *kept,
                           Room room) {
    int width = padded(rows), size = layers->inputs;
    if (width > rows) memset(kept, 0, sizeof(float) * size * BLOCK);
    transpose(kept, BLOCK, inputs, size, rows, size);
    for (const Layer *layer = layers; layer < layers + depth; size = layer++->outputs) {
        List inner = {size, room.every};
        if (layer == layers || layer[-1].kind == RELU) inner.at = room.inner, list_busy(&inner, kept, size, width);
        float *next = kept + (size_t)size * BLOCK;
        multiply(next, (Matrix){layer->weight, size, 1}, (List){layer->outputs, room.every}, kept, inner, width);
        if (layer->kind == TANH) activate(next, layer, width, TANH);
        else if (layer->kind == RELU) activate(next, layer, width, RELU);
        else activate(next, layer, width, LINEAR);
        kept = next;
    }
    transpose(outputs, size, kept, BLOCK, size, rows);
}

/* One row with nothing kept, as in acting. Vectors run along the weights. */
static void row_forwards(const Layer *layers, int depth, const float *inputs, float *outputs, Room room) {
    for (int n = 0; n < depth; n++) {
        const Layer layer = layers[n];
        float *next = n == depth - 1 ? outputs : n % 2 ? room.one : room.other;
        size_t size = layer.inputs, whole = size / LANES * LANES;
        Sums sums = {.count = 0};
        for (int i = 0; i < layer.outputs; i++) {
            float sum = layer.bias[i];
            for (size_t k = whole; k < size; k++) sum += layer.weight[i * size + k] * inputs[k];
            next[i] = sum;
            if (whole) add_lanes(&sums, products(layer.weight + i * size, inputs, whole), next + i);
        }
        settle(&sums);
        for (int i = 0; i < layer.outputs; i++) next[i] = activated(next[i], layer.kind);
        inputs = next;
    }
}

/* Takes `gradient` back through the activation that gave `output`, and adds the bias's share to its total. */
static void deactivate(float *gradient, const float *output, const Layer *layer, List lines, int width) {
    Sums totals = {.count = 0};
    for (int n = 0; n < lines.count; n++) {
        size_t start = (size_t)lines.at[n] * BLOCK;
        vector sums = {0};
        for (size_t j = start; j < start + width; j += LANES) {
            vector slope = AT(gradient + j), value = AT(output + j);
            if (layer->kind == TANH) slope *= 1 - value * value;
            if (layer->kind == RELU) slope = (vector)((indices)slope & (value > 0));
            sums += AT(gradient + j) = slope;
        }
        if (layer->bias_total) add_lanes(&totals, sums, layer->bias_total + lines.at[n]);
    }
    settle(&totals);
}

static void add_weight_gradient(const Layer *layer, const float *gradient, List lines, const float *input, int rows,
                                Room room) {
    size_t size = layer->inputs;
    /* Turning the input round is not worth it for a few sums. */
    if (size < 8 || lines.count < 4) {
        Sums sums = {.count = 0};
        for (int n = 0; n < lines.count; n++)
            for (size_t k = 0, i = lines.at[n]; k < size; k++)
                add_lanes(&sums, products(gradient + i * BLOCK, input + k * BLOCK, padded(rows)),
                          layer->weight_total + i * size + k);
        settle(&sums);
        return;
    }
    float turned[BLOCK * BLOCK] __attribute__((aligned(64)));
    for (size_t start = 0; start < size; start += BLOCK) {
        int count = size - start < BLOCK ? size - start : BLOCK;
        if (count % LANES) memset(turned, 0, sizeof turned);
        transpose(turned, BLOCK, input + start * BLOCK, BLOCK, count, padded(rows));
        for (int n = 0; n < lines.count; n += 8 * LINES) {
            List some = {lines.count - n < 8 * LINES ? lines.count - n : 8 * LINES, lines.at + n};
            multiply(room.other, (Matrix){gradient, BLOCK, 1}, some, turned, (List){rows, room.every}, padded(count));
            for (int m = 0; m < some.count; m++) {
                float *restrict to = layer->weight_total + some.at[m] * size + start;
                const float *restrict from = room.other + (size_t)some.at[m] * BLOCK;
                for (int k = 0; k < count; k++) to[k] += from[k];
            }
        }
    }
}

/* `kept` is as block_forwards left it. The gradient with respect to the inputs goes to `back`, unless that is NULL. */
static void block_backwards(const Layer *layers, int depth, const float *kept, const float *gradient, int rows,
                            float *back, Room room) {
    int width = padded(rows), size = layers[depth - 1].outputs;
    for (int n = 0; n < depth; n++) kept += (size_t)layers[n].inputs * BLOCK;
    if (width > rows) memset(room.one, 0, sizeof(float) * size * BLOCK);
    transpose(room.one, BLOCK, gradient, size, rows, size);
    List lines = {size, room.every};
    for (const Layer *layer = layers + depth; layer-- > layers;) {
        deactivate(room.one, kept, layer, lines, width);
        size = layer->inputs, kept -= (size_t)size * BLOCK;
        if (layer->weight_total) add_weight_gradient(layer, room.one, lines, kept, rows, room);
        if (layer == layers && !back) return;
        List below = {size, room.every};
        if (layer > layers && layer[-1].kind == RELU) below.at = room.outer, list_busy(&below, kept, size, width);
        multiply(room.other, (Matrix){layer->weight, 1, size}, below, room.one, lines, width);
        room = (Room){room.other, room.one, room.every, room.inner, room.outer}, lines = below;
    }
    transpose(back, size, room.one, BLOCK, size, rows);
}
