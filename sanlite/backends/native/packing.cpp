#include "packing.h"

namespace sanlite {
namespace {

constexpr Int MAX_PACKED_BYTES = Int{1} << 28;

uint8_t* grow(std::vector<uint8_t>& packed, Int bytes) {
    const size_t start = packed.size();
    packed.resize(start + round_up(bytes, 64));
    return packed.data() + start;
}

// [block][four bytes of the window][output in the block][4]
void pack_direct(const Filter& filter, std::vector<uint8_t>& packed) {
    std::vector<Int> places;  // of each of an output's weights, among the bytes of the window
    Int window = 0;
    for (Int tap = 0; tap < filter.kernel * filter.kernel; ++tap) {
        for (const Int channels : filter.inputs) {
            for (Int i = 0; i < channels; ++i) places.push_back(window + i);
            window += round_up(channels, BLOCK);
        }
    }
    uint8_t* to = grow(packed, round_up(filter.outputs, BLOCK) * window);
    const int8_t* from = filter.weights;
    for (Int output = 0; output < filter.outputs; ++output) {
        uint8_t* first = to + output / BLOCK * BLOCK * window + output % BLOCK * 4;
        for (const Int place : places) first[place / 4 * STEP_BYTES + place % 4] = uint8_t(*from++);
    }
}

// Winograd's weight transform, times 24. The last row is a quarter of that, to fit 16 bits.
constexpr Int N = 6;
constexpr int TRANSFORM[N][3] = {{6, 0, 0}, {-4, -4, -4}, {-4, 4, -4}, {1, 2, 4}, {1, -2, 4}, {0, 0, 6}};

// [block][position in the tile][two inputs][output in the block][2], in 16 bits
void pack_winograd(const Filter& filter, std::vector<uint8_t>& packed) {
    const Int depth = filter.depth(), position_bytes = 2 * round_up(depth, BLOCK) * BLOCK;
    uint8_t* to = grow(packed, round_up(filter.outputs, BLOCK) / BLOCK * N * N * position_bytes);
    std::vector<int16_t> values(round_up(depth, BLOCK));
    for (Int output = 0; output < filter.outputs; ++output) {
        for (Int position = 0; position < N * N; ++position) {
            std::fill(values.begin(), values.end(), 0);
            for (Int tap = 0; tap < 9; ++tap) {
                const auto factor = int16_t(TRANSFORM[position / N][tap / 3] * TRANSFORM[position % N][tap % 3]);
                const int8_t* from = filter.weights + (output * 9 + tap) * depth;
                for (Int i = 0; factor && i < depth; ++i) values[i] = int16_t(values[i] + factor * from[i]);
            }
            uint8_t* first = to + (output / BLOCK * N * N + position) * position_bytes + output % BLOCK * 4;
            for (Int i = 0; i < depth; i += 2) std::memcpy(first + i / 2 * STEP_BYTES, &values[i], 4);
        }
    }
}

}  // namespace

Int Packer::add(const Filter& filter, Method method) {
    const auto [start, is_new] =
        starts_.insert({{filter.weights, filter.outputs, filter.kernel, filter.inputs, method}, Int(bytes.size())});
    if (!is_new) return start->second;
    if (method == Method::reference) std::memcpy(grow(bytes, filter.size()), filter.weights, filter.size());
    if (method == Method::direct) pack_direct(filter, bytes);
    if (method == Method::winograd) pack_winograd(filter, bytes);
    require(Int(bytes.size()) <= MAX_PACKED_BYTES, "the network is too large");
    return start->second;
}

}  // namespace sanlite
