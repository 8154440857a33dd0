// Direct convolution and addition on vectors. The file that includes this has defined, for its instruction set:
//   Ints, Floats, Shorts     vectors of uint32, float and uint16
//   TILE_ROWS, TILE_BLOCKS   rows of four pixels, and blocks of channels, whose sums fit the registers
//   dot_bytes, dot_shorts    and the other few operations that C++ has no operator for

constexpr Int LANES = sizeof(Ints) / 4;
constexpr Int PARTS = BLOCK / LANES;  // vectors in a block
constexpr Int TILE_PIXELS = 4 * TILE_ROWS;

template <class Vector>
INLINE Vector load(const void* from) {
    Vector vector;
    std::memcpy(&vector, from, sizeof vector);
    return vector;
}

template <class Vector>
INLINE void store(void* to, Vector vector) {
    std::memcpy(to, &vector, sizeof vector);
}

// Weights are used once a call, so they come from the last cache or from memory. Each pass over the present
// ones fetches its share of the next.
INLINE void prefetch(const uint8_t*& from, Int bytes) {
    for (const uint8_t* end = from + bytes; from < end; from += 64) PREFETCH(from);
}

// The heart of every convolution: 16 bytes of each pixel, four at a time, against each output channel's weights.
template <Ints (*Dot)(Ints, Ints, Ints), Int Pixels, Int Vectors>
INLINE void accumulate(Ints (&sums)[Pixels][Vectors], const uint8_t* input, Int across, Int down,
                       const uint8_t* weights, Int block_bytes) {
    UNROLLED for (Int step = 0; step < 4; ++step, input += 4, weights += STEP_BYTES) {
        Ints loaded[Vectors];
        UNROLLED for (Int v = 0; v < Vectors; ++v) {
            loaded[v] = pinned(load<Ints>(weights + v / PARTS * block_bytes + v % PARTS * LANES * 4));
        }
        UNROLLED for (Int p = 0; p < Pixels; ++p) {
            const Ints four = Ints{} + load<uint32_t>(input + p / 4 * down + p % 4 * across);
            UNROLLED for (Int v = 0; v < Vectors; ++v) sums[p][v] = Dot(sums[p][v], four, loaded[v]);
        }
    }
}

// Without a dot product, widening to 32 bits costs as much as multiplying, so the four steps are first summed
// in 16 bits. The layer list keeps its weights small enough for that.
template <class Sum, Int Vectors>
INLINE void accumulate_bytes(Sum (&sums)[TILE_PIXELS][Vectors], const uint8_t* input, Int across, Int down,
                             const uint8_t* weights, Int block_bytes) {
    if constexpr (HAS_DOT_PRODUCT) {
        accumulate<dot_bytes>(sums, input, across, down, weights, block_bytes);
    } else {
        Sum shorts[TILE_PIXELS][Vectors] = {};
        accumulate<dot_bytes>(shorts, input, across, down, weights, block_bytes);
        UNROLLED for (Int p = 0; p < TILE_PIXELS; ++p) {
            UNROLLED for (Int v = 0; v < Vectors; ++v) sums[p][v] =
                dot_shorts(sums[p][v], shorts[p][v], Sum{} + 0x10001);
        }
    }
}

// Scales the sums of four pixels in a row, adds the addend, and stores the result.
template <Int Vectors>
INLINE void write_row(const Operands& layer, Int y, Int x, Int channel, const Ints (*sums)[Vectors]) {
    Floats values[4][Vectors];
    UNROLLED for (Int v = 0; v < Vectors; ++v) {
        const Floats scales = load<Floats>(layer.scales + channel + v * LANES);
        UNROLLED for (Int p = 0; p < 4; ++p) values[p][v] = to_floats(sums[p][v]) * scales + layer.offset;
    }
    if (layer.addend.data) {
        const uint8_t* from = layer.addend.at(y, x) + channel;
        UNROLLED for (Int p = 0; p < 4; ++p, from += layer.addend.pixel) {
            UNROLLED for (Int v = 0; v < Vectors; ++v) {
                values[p][v] = values[p][v] + to_floats(widen_to_ints(from + v * LANES)) * layer.addend_scale;
            }
        }
    }
    uint8_t* to = layer.output.at(y, x);
    const Int pixel = layer.output.pixel;
    if (layer.float_output) {
        UNROLLED for (Int p = 0; p < 4; ++p, to += pixel) {
            UNROLLED for (Int v = 0; v < Vectors; ++v) store(to + 4 * (channel + v * LANES), values[p][v]);
        }
    } else {
        UNROLLED for (Int p = 0; p < 4; ++p, to += pixel) {
            UNROLLED for (Int b = 0; b < Vectors / PARTS; ++b)
                store_bytes(to + channel + b * BLOCK, &values[p][b * PARTS]);
        }
    }
}

// `Blocks` blocks of output channels, from `channel` on. Their weights stay in the first cache meanwhile.
template <Int Blocks>
void convolve_direct(const Operands& layer, Int channel) {
    constexpr Int VECTORS = Blocks * PARTS;
    const Tensor output = layer.output;
    const Int pad = layer.kernel == 3 ? 1 : 0, stride = layer.stride;

    // A window is a few runs of bytes: the rows of one input, or a pixel of each of several.
    struct Run {
        const uint8_t* start;
        Int across, down, bytes;
    } runs[MAX_INPUTS];
    Int run_count = 0, block_bytes = 0;
    for (Int index = 0; index < layer.input_count; ++index) {
        const Tensor& input = layer.inputs[index];
        const Int bytes = layer.kernel * input.pixel;
        for (Int row = 0; row < layer.kernel; ++row) {
            runs[run_count++] = {input.at(row - pad, -pad), stride * input.pixel, stride * input.row, bytes};
            block_bytes += bytes * BLOCK;
        }
    }
    const uint8_t* first_weights = layer.weights + channel / BLOCK * block_bytes;
    const uint8_t* next = first_weights + Blocks * block_bytes;
    const Int passes = round_up(output.height, TILE_ROWS) * round_up(output.width, 4) / TILE_PIXELS;
    const Int share = Blocks * block_bytes / passes / run_count / 64 * 64;

    for (Int y = 0; y < output.height; y += TILE_ROWS) {
        // On the smallest maps, a sixth of the windows' rows lie on the border.
        const bool skips = TILE_ROWS == 1 && layer.skips_border;
        const Int first_run = skips && y == 0, end_run = run_count - (skips && stride == 1 && y == output.height - 1);
        for (Int x = 0; x < output.width; x += 4) {
            Ints sums[TILE_PIXELS][VECTORS];
            UNROLLED for (Int p = 0; p < TILE_PIXELS; ++p) {
                UNROLLED for (Int v = 0; v < VECTORS; ++v) sums[p][v] = load<Ints>(layer.biases + channel + v * LANES);
            }
            const uint8_t* weights = first_weights + first_run * runs[0].bytes * BLOCK;
            for (const Run* run = runs + first_run; run < runs + end_run; ++run) {
                prefetch(next, share);
                const uint8_t* input = run->start + y * run->down + x * run->across;
                for (const uint8_t* end = input + run->bytes; input < end; input += 16, weights += 4 * STEP_BYTES) {
                    accumulate_bytes(sums, input, run->across, run->down, weights, block_bytes);
                }
            }
            UNROLLED for (Int row = 0; row < TILE_ROWS; ++row) write_row(layer, y + row, x, channel, sums + 4 * row);
        }
    }
}

// How many of the remaining blocks to compute next. One block alone is the slowest, so four are two and two.
INLINE Int next_blocks(Int channels) {
    const Int blocks = round_up(channels, BLOCK) / BLOCK;
    return std::min(blocks == 4 ? 2 : blocks, TILE_BLOCKS);
}

void convolve_direct(const Operands& layer) {
    for (Int channel = 0; channel < layer.output.channels;) {
        const Int blocks = next_blocks(layer.output.channels - channel);
        if (blocks == 1) convolve_direct<1>(layer, channel);
        if constexpr (TILE_BLOCKS == MAX_BLOCKS) {
            if (blocks == 2) convolve_direct<2>(layer, channel);
            if (blocks == 3) convolve_direct<3>(layer, channel);
        }
        channel += blocks * BLOCK;
    }
}

void add(const Operands& layer) {
    const Tensor input = layer.inputs[0], addend = layer.addend, output = layer.output;
    const float scale = layer.scale, addend_scale = layer.addend_scale, offset = layer.offset;
    const Int shift = addend_shift(layer);
    for (Int y = 0; y < output.height; ++y) {
        for (Int x = 0; x < output.width; ++x) {
            const uint8_t *first = input.at(y, x), *second = addend.at(y >> shift, x >> shift);
            for (Int channel = 0; channel < output.channels; channel += BLOCK) {
                Floats values[PARTS];
                UNROLLED for (Int v = 0; v < PARTS; ++v) {
                    values[v] = to_floats(widen_to_ints(first + channel + v * LANES)) * scale + offset +
                                to_floats(widen_to_ints(second + channel + v * LANES)) * addend_scale;
                }
                store_bytes(output.at(y, x) + channel, values);
            }
        }
    }
}
