/* A network with batch renormalisation on each layer's inputs. Its statistics span the batch, so it goes one layer at a
 * time through all the blocks. Only the inputs as they were are kept: renormalising them again is cheap. */
enum { MOST_RATIO = 3, MOST_GAP = 5 };
/* The lines of `used`. */
enum { CENTRE, SPREAD, RATIO, GAP };

/* A batch's blocks lie `step` floats apart. */
typedef struct { float *at; size_t step; int rows; } Blocks;

#define EACH_BLOCK(row, blocks) for (int row = 0; row < (blocks).rows; row += BLOCK)
#define EACH_RUN(row, blocks) for (int row = 0; row < (blocks).rows; row += LANES)

INLINE int rows_from(Blocks blocks, int row) { return blocks.rows - row < BLOCK ? blocks.rows - row : BLOCK; }

INLINE float *place(Blocks blocks, int line, unsigned row) {
    return blocks.at + row / BLOCK * blocks.step + (size_t)line * BLOCK + row % BLOCK;
}

/* `x` is the rows from `row` on. Those past the end of the batch become zero. */
INLINE vector real(vector x, Blocks blocks, int row) {
    return (vector)((indices)x & ((indices){EACH_LANE(LANE, 0)} < blocks.rows - row));
}

INLINE float sum_of(vector x) {
    float sum = 0;
    for (int k = 0; k < LANES; k++) sum += x[k];
    return sum;
}

INLINE float cut(float x, float low, float high) { return x < low ? low : x > high ? high : x; }

static void fill_blocks(Blocks blocks, const float *from, int size) {
    EACH_BLOCK(row, blocks) {
        int count = rows_from(blocks, row);
        if (count < BLOCK) memset(place(blocks, 0, row), 0, sizeof(float) * size * BLOCK);
        transpose(place(blocks, 0, row), BLOCK, from + (size_t)row * size, size, count, size);
    }
}

static void empty_blocks(Blocks blocks, float *to, int size) {
    EACH_BLOCK(row, blocks) transpose(to + (size_t)row * size, size, place(blocks, 0, row), BLOCK, size, rows_from(blocks, row));
}

/* Fills `used`, and moves the running statistics. */
static void take_statistics(Renorm own, Blocks inputs, int size) {
    for (int i = 0; i < size; i++) {
        float running = sqrtf(own.variance[i] + own.eps), mean = own.mean[i], spread = running, ratio = 1, gap = 0;
        if (own.momentum) {
            /* Measured from the first row, so that a line far from zero loses no digits in the sum. */
            float first = *place(inputs, i, 0);
            vector sum = {0}, squares = {0};
            EACH_RUN(row, inputs) sum += real(AT(place(inputs, i, row)) - first, inputs, row);
            mean = first + sum_of(sum) / inputs.rows;
            EACH_RUN(row, inputs) sum = real(AT(place(inputs, i, row)) - mean, inputs, row), squares += sum * sum;
            float variance = sum_of(squares) / inputs.rows;
            spread = sqrtf(variance + own.eps);
            if (own.corrects) ratio = cut(spread / running, 1.f / MOST_RATIO, MOST_RATIO), gap = cut((mean - own.mean[i]) / running, -MOST_GAP, MOST_GAP);
            own.mean[i] += own.momentum * (mean - own.mean[i]);
            own.variance[i] += own.momentum * (variance - own.variance[i]);
        }
        float *used = own.used + i;
        used[CENTRE * size] = mean, used[SPREAD * size] = spread, used[RATIO * size] = ratio, used[GAP * size] = gap;
    }
}

static void renormalise(float *to, const float *from, Renorm own, int size, int width) {
    for (int i = 0; i < size; i++, to += BLOCK, from += BLOCK) {
        const float *used = own.used + i;
        float centre = used[CENTRE * size], slope = own.scale[i] * used[RATIO * size] / used[SPREAD * size];
        float offset = own.scale[i] * used[GAP * size] + own.shift[i];
        EACH_VECTOR(j) AT(to + j * LANES) = (AT(from + j * LANES) - centre) * slope + offset;
    }
}

/* Takes `gradient` back through that, in place. */
static void unrenormalise(Blocks gradient, Blocks inputs, Renorm own, int size) {
    for (int i = 0; i < size; i++) {
        float centre = own.used[CENTRE * size + i], spread = own.used[SPREAD * size + i], ratio = own.used[RATIO * size + i];
        vector sums = {0}, products = {0};
        EACH_RUN(row, inputs) {
            vector slope = AT(place(gradient, i, row));
            sums += slope, products += slope * (AT(place(inputs, i, row)) - centre);
        }
        float total = sum_of(sums), along = sum_of(products) / spread, slope = own.scale[i] * ratio / spread;
        if (own.scale_total) own.scale_total[i] += along * ratio + total * own.used[GAP * size + i];
        if (own.shift_total) own.shift_total[i] += total;
        /* Each row also moves the batch's mean and spread. */
        float share = own.momentum ? slope / inputs.rows : 0, by_mean = share * total, by_spread = share * along / spread;
        EACH_RUN(row, inputs) {
            float *at = place(gradient, i, row);
            AT(at) = real(AT(at) * slope - by_mean - (AT(place(inputs, i, row)) - centre) * by_spread, inputs, row);
        }
    }
}

/* Each block of `kept` is laid out as by `block_forwards`. */
static void renorm_forwards(const Layer *layers, int depth, const float *inputs, float *outputs, Blocks kept, Room room) {
    fill_blocks(kept, inputs, layers->inputs);
    for (const Layer *layer = layers; layer < layers + depth; kept.at += (size_t)layer++->inputs * BLOCK) {
        int size = layer->inputs;
        take_statistics(layer->renorm, kept, size);
        EACH_BLOCK(row, kept) {
            int width = padded(rows_from(kept, row));
            float *next = place(kept, size, row);
            renormalise(room.one, place(kept, 0, row), layer->renorm, size, width);
            multiply(next, (Matrix){layer->weight, size, 1}, (List){layer->outputs, room.every}, room.one, (List){size, room.every}, width, room.panel, 1);
            if (layer->kind == RELU) activate(next, layer, width, RELU);
            else activate(next, layer, width, layer->kind);
        }
    }
    empty_blocks(kept, outputs, layers[depth - 1].outputs);
}

/* `slopes` is room for the gradient of the widest layer. */
static void renorm_backwards(const Layer *layers, int depth, const float *gradient, float *back, Blocks kept, Blocks slopes,
                             Room room) {
    fill_blocks(slopes, gradient, layers[depth - 1].outputs);
    for (int n = 0; n < depth; n++) kept.at += (size_t)layers[n].inputs * BLOCK;
    for (const Layer *layer = layers + depth; layer-- > layers;) {
        int size = layer->inputs;
        List lines = {layer->outputs, room.every}, below = {size, room.every};
        kept.at -= (size_t)size * BLOCK;
        EACH_BLOCK(row, kept) {
            int count = rows_from(kept, row), width = padded(count);
            float *slope = place(slopes, 0, row), *output = place(kept, size, row);
            if (layer->kind == RELU) deactivate(slope, output, layer->bias_total, lines, width, RELU);
            else deactivate(slope, output, layer->bias_total, lines, width, layer->kind);
            if (layer->weight_total) {
                renormalise(room.one, place(kept, 0, row), layer->renorm, size, width);
                add_weight_gradient(layer, slope, lines, room.one, count, room);
            }
            if (!(layer->packed && width == BLOCK && multiply_sparse(room.other, layer->packed, below, size, slope, lines, layer->outputs)))
                multiply(room.other, (Matrix){layer->weight, 1, size}, below, slope, lines, width, room.panel, 1);
            memcpy(slope, room.other, sizeof(float) * size * BLOCK);
        }
        unrenormalise(slopes, kept, layer->renorm, size);
    }
    if (back) empty_blocks(slopes, back, layers->inputs);
}
