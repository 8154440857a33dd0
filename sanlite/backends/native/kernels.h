// What a set of kernels does. Each instruction set has a file that fills in one `Kernels`, and all of them
// give exactly the results of reference.cpp.
#pragma once

#include <algorithm>
#include <array>
#include <cmath>
#include <cstddef>
#include <cstdint>
#include <cstring>
#include <vector>

#include "compiler.h"

namespace sanlite {

using Int = std::ptrdiff_t;

constexpr Int BLOCK = 16;       // channels that are computed together; tensors are padded to a multiple
constexpr Int STEP_BYTES = 64;  // packed weights that meet four bytes of input: four for each of a block
constexpr Int MAX_INPUTS = 4;   // two streams' features and heatmaps
constexpr Int MAX_FACTOR = 64;  // of the decode's upsampling
constexpr Int MAX_BLOCKS = 3;   // that a kernel computes at once
constexpr Int MAX_TILES = 32;   // that Winograd's method transforms at once

constexpr Int round_up(Int value, Int multiple) { return (value + multiple - 1) / multiple * multiple; }

// A map of bytes or floats with its channels last. A border of one pixel holds the byte that means zero, so
// a 3x3 window has no edge case. Kernels work on whole groups of pixels, and may read and write past the
// right and bottom edges: `Network` leaves room for that, and restores the border.
struct Tensor {
    uint8_t* data;
    Int height, width, channels;
    Int pixel, row;  // strides in bytes

    uint8_t* at(Int y, Int x) const { return data + y * row + x * pixel; }
    const float* floats(Int y, Int x) const { return reinterpret_cast<const float*>(at(y, x)); }
};

// How a convolution is computed, and so how packing.cpp lays out its weights.
enum class Method : uint8_t { reference, direct, winograd };

// A layer with its tensors. Its result is `value * scale + offset + addend * addend_scale`, stored as a
// float or rounded to a byte. Clamping to 0 is the ReLU.
struct Operands {
    std::array<Tensor, MAX_INPUTS> inputs;  // only a 1x1 convolution has several, which it concatenates
    Int input_count;
    Tensor addend;  // its `data` is null if there is none
    Tensor output;
    bool float_output;
    float scale, addend_scale, offset;

    // A convolution's value is its integer sum plus a bias, and it has a scale for each channel.
    Int kernel, stride;
    bool skips_border;  // whether the input's border adds nothing to the sums
    Method method;
    const uint8_t* weights;
    const uint32_t* biases;
    const float* scales;
    uint8_t* scratch;
};

// How far to shift an output's row or column to get the addend's: it is as large, half as large, or 1x1.
inline Int addend_shift(const Operands& layer) {
    if (layer.addend.height * layer.addend.width == 1) return 30;
    return layer.addend.width == layer.output.width ? 0 : 1;
}

// The highest pixel of a heatmap that is upsampled bicubically; of equal ones, the first.
struct Peak {
    float value;
    Int row, column;
};

// The four cells' weights for each of the `factor` pixels between two cells' centres.
struct Bicubic {
    explicit Bicubic(Int upsampling);
    Int factor;
    std::array<std::array<float, MAX_FACTOR>, 4> weights{};
};

struct SampleKernels;  // sampling.h

struct Kernels {
    const char* name;
    bool (*supported)();
    Method (*method)(Int pixels, Int channels);  // the fastest for a 3x3 layer of stride 1 on such an input
    bool signed_inputs;                          // whether `convolve` subtracts 128 from its input bytes
    void (*convolve)(const Operands&);
    void (*add)(const Operands&);
    const SampleKernels& sampling;
    void (*decode)(const Tensor& heatmaps, const Bicubic&, uint8_t* scratch, Peak* peaks);
};

extern const Kernels REFERENCE, AVX2, AVX_VNNI, AVX512_VNNI, ARM_DOT;
extern const SampleKernels SAMPLE_REFERENCE, SAMPLE_AVX2;

bool has_avx2();
bool has_avx_vnni();
bool has_avx512_vnni();

// The kernels that were compiled for this architecture, fastest first. This CPU may lack some.
std::vector<const Kernels*> compiled_kernels();

}  // namespace sanlite
