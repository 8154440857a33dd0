#include "layers.h"

#include <numeric>
#include <stdexcept>
#include <string>

namespace sanlite {
namespace {

constexpr Int MAX_LAYERS = 512, MAX_GROUP = 128;

bool is_modest(float number) { return std::abs(number) < 1e12F; }  // so no result is infinite or NaN

// Whether the products of each group of weights fit 16 bits; sanlite/graphs/layers.py says which form a group.
bool groups_fit(const Filter& filter) {
    for (const int8_t* weight = filter.weights; weight < filter.weights + filter.size();) {
        for (const Int channels : filter.inputs) {
            for (Int first = 0; first < channels; first += BLOCK) {
                std::array<int, 4> sums{};  // of two groups, and of each sign
                for (Int i = 0; i < std::min(BLOCK, channels - first); ++i, ++weight)
                    sums[(i & 2) + (*weight < 0)] += std::abs(*weight);
                if (*std::max_element(sums.begin(), sums.end()) > MAX_GROUP) return false;
            }
        }
    }
    return true;
}

// The shape of a layer's output, if the layer fits the tensors before it.
Shape output_shape(const Layer& layer, const std::vector<Shape>& shapes) {
    const Int count = count_inputs(layer);
    const bool convolves = layer.operation == CONVOLVE;
    require(layer.operation >= CONVOLVE && layer.operation <= PATCHES, "its operation is unknown");
    require(count == 1 || (count > 1 && convolves && layer.kernel == 1), "it has a wrong number of inputs");
    for (const Int tensor : tensors_read(layer)) {
        require(tensor >= 0 && tensor < Int(shapes.size()) && !shapes[tensor].floats,
                "it reads a tensor that holds no bytes yet");
    }
    require(layer.channels > 0 && layer.channels <= MAX_CHANNELS, "it has no channels, or too many");
    require(layer.zero >= (convolves ? NONE : 0) && layer.zero <= 255, "its zero point is not a byte");
    require(is_modest(layer.scale) && is_modest(layer.addend_scale) && is_modest(layer.offset),
            "a scale is huge or NaN");

    const Shape& input = shapes[layer.inputs[0]];
    for (Int i = 0; i < count; ++i) {
        require(shapes[layer.inputs[i]].reduction == input.reduction, "its inputs differ in size");
        require((layer.inputs[i] == 0) == (layer.operation == PATCHES), "the image must be cut into patches, once");
    }
    const Int spread = layer.operation == PATCHES ? 4 : 1;
    Int reduction = layer.operation == POOL ? 0 : input.reduction * spread;
    if (convolves) {
        const bool strided = layer.kernel == 3 && layer.stride == 2;
        require(strided || ((layer.kernel == 1 || layer.kernel == 3) && layer.stride == 1), "no kernel has its window");
        reduction *= layer.stride;
        require(reduction <= MAX_SIDE, "its map is too coarse");
    } else {
        require(layer.channels == input.channels * spread * spread, "its channels differ from its input's");
        require((layer.addend != NONE) == (layer.operation == ADD), "it has a wrong number of inputs");
    }
    if (layer.addend != NONE) {
        const Shape& addend = shapes[layer.addend];
        const bool coarser = !convolves && (addend.reduction == 2 * reduction || addend.reduction == 0);
        require(layer.addend > 0 && addend.channels == layer.channels && (addend.reduction == reduction || coarser),
                "its addend has another shape");
    }
    const bool floats = layer.zero == NONE;
    return {layer.channels, reduction, round_up(layer.channels, BLOCK) * (floats ? 4 : 1), floats};
}

}  // namespace

void require(bool condition, const char* fault) {
    if (!condition) throw std::invalid_argument(fault);
}

Int count_inputs(const Layer& layer) {
    return std::find(layer.inputs.begin(), layer.inputs.end(), NONE) - layer.inputs.begin();
}

std::vector<Int> tensors_read(const Layer& layer) {
    std::vector<Int> tensors(layer.inputs.begin(), layer.inputs.begin() + count_inputs(layer));
    if (layer.addend != NONE) tensors.push_back(layer.addend);
    return tensors;
}

Int Filter::depth() const { return std::accumulate(inputs.begin(), inputs.end(), Int{0}); }

Filter filter_of(const LayerList& list, const Layer& layer, const std::vector<Shape>& shapes) {
    Filter filter = {nullptr, layer.channels, layer.kernel, {}};
    for (Int i = 0; i < count_inputs(layer); ++i) filter.inputs.push_back(shapes[layer.inputs[i]].channels);
    require(layer.first_weight >= 0 && layer.first_weight + filter.size() <= Int(list.weights.size()),
            "its weights lie outside the array");
    require(layer.first_bias >= 0 && Int{layer.first_bias} + layer.channels <= Int(list.biases.size()),
            "its biases lie outside the array");
    filter.weights = list.weights.data() + layer.first_weight;
    return filter;
}

std::vector<Shape> checked_shapes(const LayerList& list) {
    require(Int(list.layers.size()) <= MAX_LAYERS, "it has too many layers");
    require(list.biases.size() == list.scales.size(), "its biases and scales differ in number");
    require(std::all_of(list.scales.begin(), list.scales.end(), is_modest), "a scale is huge or NaN");
    std::vector<Shape> shapes = {{3, 1, 3, false}};
    try {
        for (const Layer& layer : list.layers) {
            const Shape shape = output_shape(layer, shapes);
            require(layer.operation != CONVOLVE || groups_fit(filter_of(list, layer, shapes)),
                    "its weights are too large");
            shapes.push_back(shape);
        }
    } catch (const std::invalid_argument& fault) {
        throw std::invalid_argument("layer " + std::to_string(shapes.size() - 1) + ": " + fault.what());
    }
    return shapes;
}

}  // namespace sanlite
