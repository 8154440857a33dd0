// 3x3 convolution by Winograd's F(4,3) (Lavin and Gray, 2016), which gives a tile of 4x4 outputs from a window
// of 6x6 inputs with a quarter of the products. It follows vector_layers.h.
//
// The results are exact. The weights' transform is scaled to whole numbers, so a tile comes out as 576 times
// the true sums, modulo 2^32, and that factor is divided out.

constexpr Int SIDE = 4, N = 6, POSITIONS = N * N;
constexpr Int BATCH_TILES = 4 * TILE_PIXELS;  // more would push their products out of the first cache
static_assert(BATCH_TILES <= MAX_TILES);
constexpr Int AHEAD = 4096;  // bytes from the weights in use to those being fetched

INLINE void transform_input(const Shorts (&d)[N], Shorts (&v)[N]) {
    const Shorts a = d[4] - (d[2] << 2), b = d[3] - (d[1] << 2), c = d[4] - d[2], e = d[3] - d[1];
    v[0] = ((d[0] - d[2]) << 2) + c;
    v[1] = a + b;
    v[2] = a - b;
    v[3] = c + (e + e);
    v[4] = c - (e + e);
    v[5] = d[5] - d[3] - (e << 2);
}

INLINE void transform_output(const Ints (&m)[N], Ints (&y)[SIDE]) {
    const Ints a = m[1] + m[2], b = m[1] - m[2], c = m[3] + m[4], e = m[3] - m[4];
    y[0] = m[0] + a + c;
    y[1] = b + (e + e);
    y[2] = a + (c << 2);
    y[3] = b + ((e + e + m[5]) << 2);  // the last weights are stored at a quarter, to fit 16 bits
}

// 576 is 9 times 64, and 0x38E38E39 is the inverse of 9 modulo 2^32.
INLINE Ints unscale(Ints sums) { return Ints(SignedInts(sums * 0x38E38E39U) >> 6); }

// Transforms the window whose corner is (y, x), into [position][channel].
INLINE void transform_window(const Tensor& input, Int y, Int x, uint8_t* to, Int position_bytes) {
    for (Int channel = 0; channel < input.pixel; channel += 2 * LANES) {
        Shorts half[N][N], line[N], result[N];
        for (Int j = 0; j < N; ++j) {
            UNROLLED for (Int i = 0; i < N; ++i) line[i] = widen_to_shorts(input.at(y + j, x + i) + channel);
            transform_input(line, half[j]);
        }
        for (Int i = 0; i < N; ++i) {
            UNROLLED for (Int j = 0; j < N; ++j) line[j] = half[j][i];
            transform_input(line, result);
            UNROLLED for (Int j = 0; j < N; ++j) store(to + (j * N + i) * position_bytes + 2 * channel, result[j]);
        }
    }
}

// From one block's products, [position][block], to the tile of outputs whose corner is (y, x).
INLINE void write_tile(const Operands& layer, const Ints* products, Int y, Int x, Int channel) {
    Ints half[SIDE][PARTS][N], line[N], result[SIDE];
    for (Int i = 0; i < N; ++i) {
        UNROLLED for (Int v = 0; v < PARTS; ++v) {
            UNROLLED for (Int j = 0; j < N; ++j) line[j] = products[(j * N + i) * PARTS + v];
            transform_output(line, result);
            UNROLLED for (Int j = 0; j < SIDE; ++j) half[j][v][i] = result[j];
        }
    }
    for (Int j = 0; j < SIDE; ++j) {
        Ints sums[SIDE][PARTS];
        UNROLLED for (Int v = 0; v < PARTS; ++v) {
            transform_output(half[j][v], result);
            const Ints bias = load<Ints>(layer.biases + channel + v * LANES);
            UNROLLED for (Int i = 0; i < SIDE; ++i) sums[i][v] = unscale(result[i]) + bias;
        }
        write_row(layer, y + j, x, channel, sums);
    }
}

// The products of `Tiles` tiles at one position. The first tiles fetch later weights, a little at each step.
template <Int Tiles, Int Blocks>
INLINE void multiply_tiles(const uint8_t* input, Int tile_bytes, Int bytes, const uint8_t* weights, bool first,
                           Ints* products) {
    constexpr Int VECTORS = Blocks * PARTS;
    const Int block_bytes = POSITIONS * bytes * BLOCK;
    Ints sums[Tiles][VECTORS] = {};
    for (Int done = 0; done < bytes; done += 16, weights += 4 * STEP_BYTES) {
        UNROLLED for (Int b = 0; b < Blocks; ++b) {
            const uint8_t* later = weights + b * block_bytes + AHEAD;
            if (first) prefetch(later, 4 * STEP_BYTES);
        }
        accumulate<dot_shorts>(sums, input + done, tile_bytes, 4 * tile_bytes, weights, block_bytes);
    }
    UNROLLED for (Int p = 0; p < Tiles; ++p) {
        UNROLLED for (Int v = 0; v < VECTORS; ++v) {
            products[(p * Blocks + v / PARTS) * POSITIONS * PARTS + v % PARTS] = sums[p][v];
        }
    }
}

// One matrix product for each position: from [tile][position][channel] to [tile][block][position].
template <Int Blocks>
void multiply(const uint8_t* windows, Int tiles, Int position_bytes, Int bytes, const uint8_t* weights,
              Ints* products) {
    const Int tile_bytes = POSITIONS * position_bytes;
    for (Int position = 0; position < POSITIONS; ++position, weights += bytes * BLOCK) {
        for (Int tile = 0; tile < tiles; tile += TILE_PIXELS) {
            const uint8_t* input = windows + tile * tile_bytes + position * position_bytes;
            Ints* to = products + (tile * Blocks * POSITIONS + position) * PARTS;
            const Int now = std::min(TILE_PIXELS, tiles - tile);
            if (now > 6) {
                multiply_tiles<8, Blocks>(input, tile_bytes, bytes, weights, tile == 0, to);
            } else if (now > 4) {
                multiply_tiles<6, Blocks>(input, tile_bytes, bytes, weights, tile == 0, to);
            } else {
                multiply_tiles<4, Blocks>(input, tile_bytes, bytes, weights, tile == 0, to);
            }
        }
    }
}

void convolve_winograd(const Operands& layer) {
    const Tensor input = layer.inputs[0];
    const Int columns = round_up(input.width, SIDE) / SIDE, total = round_up(input.height, SIDE) / SIDE * columns;
    const Int batches = round_up(total, BATCH_TILES) / BATCH_TILES;
    const Int batch = round_up(round_up(total, batches) / batches, TILE_PIXELS);
    const Int bytes = 2 * input.pixel, position_bytes = round_up(bytes, sizeof(Shorts));
    auto* products = reinterpret_cast<Ints*>(layer.scratch);
    uint8_t* windows = layer.scratch + MAX_TILES * MAX_BLOCKS * POSITIONS * BLOCK * 4;

    for (Int first = 0; first < total; first += batch) {
        const Int tiles = std::min(batch, total - first);
        Int ys[MAX_TILES], xs[MAX_TILES];
        for (Int tile = 0; tile < tiles; ++tile) {
            ys[tile] = (first + tile) / columns * SIDE;
            xs[tile] = (first + tile) % columns * SIDE;
            transform_window(input, ys[tile] - 1, xs[tile] - 1, windows + tile * POSITIONS * position_bytes,
                             position_bytes);
        }
        for (Int channel = 0; channel < layer.output.channels;) {
            const Int blocks = next_blocks(layer.output.channels - channel);
            const uint8_t* weights = layer.weights + channel * POSITIONS * bytes;
            if (blocks == 1) multiply<1>(windows, tiles, position_bytes, bytes, weights, products);
            if constexpr (TILE_BLOCKS == MAX_BLOCKS) {
                if (blocks == 2) multiply<2>(windows, tiles, position_bytes, bytes, weights, products);
                if (blocks == 3) multiply<3>(windows, tiles, position_bytes, bytes, weights, products);
            }
            for (Int tile = 0; tile < tiles; ++tile) {
                for (Int b = 0; b < blocks; ++b) {
                    write_tile(layer, products + (tile * blocks + b) * POSITIONS * PARTS, ys[tile], xs[tile],
                               channel + b * BLOCK);
                }
            }
            channel += blocks * BLOCK;
        }
    }
}

void convolve(const Operands& layer) {
    if (layer.method == Method::winograd) return convolve_winograd(layer);
    convolve_direct(layer);
}
