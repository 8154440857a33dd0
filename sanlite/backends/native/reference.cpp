// The kernels in plain C++. They define the results, and are far too slow for real work.
#include "kernels.h"

namespace sanlite {
namespace {

void store(const Operands& layer, Int y, Int x, Int channel, float value, Int shift) {
    value += layer.offset;
    if (layer.addend.data) value += float(layer.addend.at(y >> shift, x >> shift)[channel]) * layer.addend_scale;
    if (layer.float_output) {
        std::memcpy(layer.output.at(y, x) + 4 * channel, &value, 4);
    } else {
        layer.output.at(y, x)[channel] = uint8_t(std::nearbyint(std::clamp(value, 0.0F, 255.0F)));
    }
}

void convolve(const Operands& layer) {
    const Int pad = layer.kernel == 3 ? 1 : 0;
    for (Int y = 0; y < layer.output.height; ++y) {
        for (Int x = 0; x < layer.output.width; ++x) {
            const auto* weights = reinterpret_cast<const int8_t*>(layer.weights);
            for (Int channel = 0; channel < layer.output.channels; ++channel) {
                uint32_t sum = layer.biases[channel];
                for (Int tap = 0; tap < layer.kernel * layer.kernel; ++tap) {
                    for (Int index = 0; index < layer.input_count; ++index) {
                        const Tensor& input = layer.inputs[index];
                        const uint8_t* pixel = input.at(y * layer.stride + tap / layer.kernel - pad,
                                                        x * layer.stride + tap % layer.kernel - pad);
                        for (Int i = 0; i < input.channels; ++i) sum += uint32_t(pixel[i] * weights[i]);
                        weights += input.channels;
                    }
                }
                store(layer, y, x, channel, float(int32_t(sum)) * layer.scales[channel], 0);
            }
        }
    }
}

void add(const Operands& layer) {
    const Int shift = addend_shift(layer);
    for (Int y = 0; y < layer.output.height; ++y) {
        for (Int x = 0; x < layer.output.width; ++x) {
            for (Int channel = 0; channel < layer.output.channels; ++channel) {
                store(layer, y, x, channel, float(layer.inputs[0].at(y, x)[channel]) * layer.scale, shift);
            }
        }
    }
}

float interpolate(const std::array<float, 4>& cells, const Bicubic& bicubic, Int pixel) {
    const auto& w = bicubic.weights;
    return (cells[0] * w[0][pixel] + cells[1] * w[1][pixel]) + (cells[2] * w[2][pixel] + cells[3] * w[3][pixel]);
}

float upsampled(const Tensor& heatmaps, const Bicubic& bicubic, Int channel, Int row, Int column) {
    const Int factor = bicubic.factor, y = row + factor - factor / 2, x = column + factor - factor / 2;
    std::array<float, 4> rows{}, cells{};
    for (Int j = 0; j < 4; ++j) {
        for (Int i = 0; i < 4; ++i) {
            cells[i] = heatmaps.floats(std::clamp<Int>(y / factor - 2 + j, 0, heatmaps.height - 1),
                                       std::clamp<Int>(x / factor - 2 + i, 0, heatmaps.width - 1))[channel];
        }
        rows[j] = interpolate(cells, bicubic, x % factor);
    }
    return interpolate(rows, bicubic, y % factor);
}

void decode(const Tensor& heatmaps, const Bicubic& bicubic, uint8_t* /*scratch*/, Peak* peaks) {
    for (Int channel = 0; channel < heatmaps.channels; ++channel) {
        peaks[channel] = {-INFINITY, 0, 0};
        for (Int row = 0; row < heatmaps.height * bicubic.factor; ++row) {
            for (Int column = 0; column < heatmaps.width * bicubic.factor; ++column) {
                const float value = upsampled(heatmaps, bicubic, channel, row, column);
                if (value > peaks[channel].value) peaks[channel] = {value, row, column};
            }
        }
    }
}

bool supported() { return true; }
Method method(Int /*pixels*/, Int /*channels*/) { return Method::reference; }

}  // namespace

const Kernels REFERENCE = {"reference", supported, method, false, convolve, add, SAMPLE_REFERENCE, decode};

}  // namespace sanlite
