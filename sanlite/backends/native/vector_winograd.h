// 3x3 convolution by Winograd's F(2,3) and F(4,3) (Lavin and Gray, 2016), which need 2.25 and 4 times fewer
// products. It follows vector_layers.h.
//
// The results are exact. The weights' transform is scaled to whole numbers, so a tile comes out as 4 or 576
// times the true sums, modulo 2^32, and that factor is divided out.

template <Int Side>
struct Winograd;

template <>
struct Winograd<2> {
    static INLINE void transform_input(const Shorts (&d)[4], Shorts (&v)[4]) {
        v[0] = d[0] - d[2];
        v[1] = d[1] + d[2];
        v[2] = d[2] - d[1];
        v[3] = d[1] - d[3];
    }
    static INLINE void transform_output(const Ints (&m)[4], Ints (&y)[2]) {
        y[0] = m[0] + m[1] + m[2];
        y[1] = m[1] - m[2] - m[3];
    }
    static INLINE Ints unscale(Ints sums) { return Ints(SignedInts(sums) >> 2); }
};

template <>
struct Winograd<4> {
    static INLINE void transform_input(const Shorts (&d)[6], Shorts (&v)[6]) {
        const Shorts a = d[4] - (d[2] << 2), b = d[3] - (d[1] << 2), c = d[4] - d[2], e = d[3] - d[1];
        v[0] = ((d[0] - d[2]) << 2) + c;
        v[1] = a + b;
        v[2] = a - b;
        v[3] = c + (e + e);
        v[4] = c - (e + e);
        v[5] = d[5] - d[3] - (e << 2);
    }
    static INLINE void transform_output(const Ints (&m)[6], Ints (&y)[4]) {
        const Ints a = m[1] + m[2], b = m[1] - m[2], c = m[3] + m[4], e = m[3] - m[4];
        y[0] = m[0] + a + c;
        y[1] = b + (e + e);
        y[2] = a + (c << 2);
        y[3] = b + ((e + e + m[5]) << 2);  // the last weights are stored at a quarter, to fit 16 bits
    }
    // 576 is 9 * 64, and this is the inverse of 9 modulo 2^32.
    static INLINE Ints unscale(Ints sums) { return Ints(SignedInts(sums * 0x38E38E39U) >> 6); }
};

// Transforms the window whose corner is (y, x), into [position][channel].
template <Int Side>
INLINE void transform_window(const Tensor& input, Int y, Int x, uint8_t* to, Int position_bytes) {
    constexpr Int N = Side + 2;
    for (Int channel = 0; channel < input.pixel; channel += 2 * LANES) {
        Shorts half[N][N], line[N], result[N];
        for (Int j = 0; j < N; ++j) {
            UNROLLED for (Int i = 0; i < N; ++i) line[i] = widen_to_shorts(input.at(y + j, x + i) + channel);
            Winograd<Side>::transform_input(line, half[j]);
        }
        for (Int i = 0; i < N; ++i) {
            UNROLLED for (Int j = 0; j < N; ++j) line[j] = half[j][i];
            Winograd<Side>::transform_input(line, result);
            UNROLLED for (Int j = 0; j < N; ++j) store(to + (j * N + i) * position_bytes + 2 * channel, result[j]);
        }
    }
}

// From one block's products, [position][block], to the tile of outputs whose corner is (y, x).
template <Int Side>
INLINE void write_tile(const Output& output, const uint32_t* biases, const Ints* products, Int y, Int x, Int channel) {
    constexpr Int N = Side + 2;
    Ints half[Side][PARTS][N], line[N], result[Side];
    for (Int i = 0; i < N; ++i) {
        UNROLLED for (Int v = 0; v < PARTS; ++v) {
            UNROLLED for (Int j = 0; j < N; ++j) line[j] = products[(j * N + i) * PARTS + v];
            Winograd<Side>::transform_output(line, result);
            UNROLLED for (Int j = 0; j < Side; ++j) half[j][v][i] = result[j];
        }
    }
    for (Int j = 0; j < Side; ++j) {
        Ints sums[Side][PARTS];
        UNROLLED for (Int v = 0; v < PARTS; ++v) {
            Winograd<Side>::transform_output(half[j][v], result);
            const Ints bias = load<Ints>(biases + channel + v * LANES);
            UNROLLED for (Int i = 0; i < Side; ++i) sums[i][v] = Winograd<Side>::unscale(result[i]) + bias;
        }
        UNROLLED for (Int i = 0; i < Side; ++i) output.write(y + j, x + i, channel, sums[i]);
    }
}

// One matrix product for each position: from [tile][position][channel] to [tile][block][position].
template <Int Blocks>
void multiply(const uint8_t* windows, Int tiles, Int positions, Int position_bytes, Int bytes, const uint8_t* weights,
              Ints* products) {
    constexpr Int VECTORS = Blocks * PARTS;
    const Int tile_bytes = positions * position_bytes, block_bytes = positions * bytes * BLOCK;
    const Int share = bytes * BLOCK / (round_up(tiles, TILE_PIXELS) / TILE_PIXELS);
    const uint8_t* next[Blocks];
    UNROLLED for (Int b = 0; b < Blocks; ++b) next[b] = weights + b * block_bytes + 2 * bytes * BLOCK;
    for (Int position = 0; position < positions; ++position, weights += bytes * BLOCK) {
        for (Int tile = 0; tile < tiles; tile += TILE_PIXELS) {
            UNROLLED for (Int b = 0; b < Blocks; ++b) prefetch(next[b], share);
            Ints sums[TILE_PIXELS][VECTORS] = {};
            accumulate<dot_shorts>(sums, windows + tile * tile_bytes + position * position_bytes, tile_bytes,
                                   4 * tile_bytes, bytes, weights, block_bytes);
            UNROLLED for (Int p = 0; p < TILE_PIXELS; ++p) {
                UNROLLED for (Int v = 0; v < VECTORS; ++v) {
                    products[(((tile + p) * Blocks + v / PARTS) * positions + position) * PARTS + v % PARTS] =
                        sums[p][v];
                }
            }
        }
    }
}

template <Int Side>
void convolve_winograd(const Operands& layer) {
    constexpr Int POSITIONS = (Side + 2) * (Side + 2);
    const Tensor input = layer.inputs[0];
    const Output output(layer);
    const Int columns = round_up(input.width, Side) / Side, total = round_up(input.height, Side) / Side * columns;
    const Int batches = round_up(total, MAX_TILES) / MAX_TILES;
    const Int batch = round_up(round_up(total, batches) / batches, TILE_PIXELS);
    const Int bytes = 2 * input.pixel, position_bytes = round_up(bytes, sizeof(Shorts));
    auto* products = reinterpret_cast<Ints*>(layer.scratch);
    uint8_t* windows = layer.scratch + MAX_TILES * MAX_BLOCKS * POSITIONS * BLOCK * 4;

    for (Int first = 0; first < total; first += batch) {
        const Int tiles = std::min(batch, total - first);
        Int ys[MAX_TILES], xs[MAX_TILES];
        for (Int tile = 0; tile < tiles; ++tile) {
            ys[tile] = (first + tile) / columns * Side;
            xs[tile] = (first + tile) % columns * Side;
            transform_window<Side>(input, ys[tile] - 1, xs[tile] - 1, windows + tile * POSITIONS * position_bytes,
                                   position_bytes);
        }
        for (Int channel = 0; channel < output.tensor.channels;) {
            const Int blocks = next_blocks(output.tensor.channels - channel);
            const uint8_t* weights = layer.weights + channel * POSITIONS * bytes;
            if (blocks == 1) multiply<1>(windows, tiles, POSITIONS, position_bytes, bytes, weights, products);
            if constexpr (TILE_BLOCKS == MAX_BLOCKS) {
                if (blocks == 2) multiply<2>(windows, tiles, POSITIONS, position_bytes, bytes, weights, products);
                if (blocks == 3) multiply<3>(windows, tiles, POSITIONS, position_bytes, bytes, weights, products);
            }
            for (Int tile = 0; tile < tiles; ++tile) {
                for (Int b = 0; b < blocks; ++b) {
                    write_tile<Side>(output, layer.biases, products + (tile * blocks + b) * POSITIONS * PARTS, ys[tile],
                                     xs[tile], channel + b * BLOCK);
                }
            }
            channel += blocks * BLOCK;
        }
    }
}

void convolve(const Operands& layer) {
    if (layer.method == Method::winograd4) return convolve_winograd<4>(layer);
    if (layer.method == Method::winograd2) return convolve_winograd<2>(layer);
    convolve_direct(layer);
}
