// From a frame in any layout to a BGR crop, by the rule of `geometry.crop`, reading only what the crop needs.
#pragma once

#include <optional>

#include "kernels.h"

namespace sanlite {

using Affine = std::array<float, 6>;  // 2x3, from a crop's pixel to the frame's

constexpr Int MAX_TAPS = 4;

// One byte of each pixel. The strides may be zero or negative.
struct Channel {
    const uint8_t* data;
    Int height, width;
    Int row, pixel;
};

// B, G and R. Or Y, U and V, of which the last two may be half as long along either axis.
struct Frame {
    std::array<Channel, 3> channels;
    std::optional<std::array<float, 12>> to_bgr;  // 3x4, from (Y, U, V, 1)
};

// Fills `output` and nothing beyond it. Each pixel is the mean of up to `most_taps` squared bilinear samples.
void sample(const SampleKernels& kernels, const Frame& frame, const Affine& affine, const Tensor& output,
            Int most_taps = MAX_TAPS);

// The rest is what `sample` hands to its kernels.

// For each of a crop's three channels, its byte in a pixel, or ABSENT. A shuffle makes a zero of that.
using Places = std::array<uint8_t, 3>;
constexpr uint8_t ABSENT = 0x80;

// Channels that lie side by side and are read together, turned and mirrored so that 0 <= pixel <= row.
struct Plane : Channel {
    Places places;
    Int span;     // from the first byte of a pixel to the last of the next
    int outside;  // the value beyond its edges: 0, or 128 for U and V
    Int taps;     // along each axis

    // Where its samples lie, in 64ths of its pixels.
    struct Axis {
        float across, down;                            // from one crop pixel to the next
        std::array<float, MAX_TAPS * MAX_TAPS> first;  // the samples of the crop's first pixel
    } x, y;
};

// Of two neighbouring rows or pixels. Those of all the pairs that make one value sum to 64.
using PairWeights = std::array<uint8_t, 2>;

struct RowPair {
    const uint8_t *upper, *lower;
    PairWeights weights;
};

// A pair of pixels for each pixel of a crop's row. The lists are padded to a multiple of eight.
struct ColumnPairs {
    Places places;
    Int pixel;
    std::vector<int32_t> offsets;
    std::vector<PairWeights> weights;
};

// Each makes one row. `blend_rows` is told how far `ahead` its next rows lie. Those that take a `width` may read and
// write up to ROW_SLACK bytes past their rows.
constexpr Int ROW_SLACK = 32;
constexpr int MATRIX_BITS = 13;  // after the point
struct SampleKernels {
    void (*interpolate)(const Plane* planes, Int count, Int row, Int width, uint8_t* to);
    void (*blend_rows)(const RowPair* pairs, Int count, Int bytes, Int ahead, uint8_t* to);
    void (*blend_columns)(const uint8_t* from, const std::vector<ColumnPairs>& pairs, Int width, uint8_t* to);
    void (*halve)(const Plane& plane, Int row, Int width, uint8_t* to);
    void (*convert)(const uint8_t* from, const std::array<int32_t, 12>& matrix, Int width, uint8_t* to);
};

}  // namespace sanlite
