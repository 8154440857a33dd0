// A bundle's list of layers, and the checks that it passes before anything runs.
#pragma once

#include "kernels.h"

namespace sanlite {

constexpr Int MAX_CHANNELS = 1024, MAX_SIDE = 2048;

enum Operation : int32_t { CONVOLVE, ADD, POOL, PATCHES };
constexpr int32_t NONE = -1;

// One row of a bundle's layer list; sanlite/graphs/layers.py describes the fields.
struct Layer {
    int32_t operation;
    std::array<int32_t, MAX_INPUTS> inputs;
    int32_t addend, channels, kernel, stride, first_weight, first_bias, zero;
    float scale, addend_scale, offset;
};

struct LayerList {
    std::vector<Layer> layers;
    std::vector<int8_t> weights;
    std::vector<int32_t> biases;
    std::vector<float> scales;
};

// Of a tensor.
struct Shape {
    Int channels;
    Int reduction;  // image pixels to one of this tensor's, along each side; 0 if it is pooled to 1x1
    Int pixel;      // stride in bytes
    bool floats;
    bool needs_border = false;
    Int slot = 0;
};

// A convolution's weights.
struct Filter {
    const int8_t* weights;  // [output][row][column][input]
    Int outputs, kernel;
    std::vector<Int> inputs;  // the channels of each tensor that it reads

    Int depth() const;
    Int size() const { return outputs * kernel * kernel * depth(); }
};

// Throws std::invalid_argument, as do the next two.
void require(bool condition, const char* fault);
// Every tensor's shape, starting with the image's, if the list fits together.
std::vector<Shape> checked_shapes(const LayerList& list);
Filter filter_of(const LayerList& list, const Layer& layer, const std::vector<Shape>& shapes);

Int count_inputs(const Layer& layer);
std::vector<Int> tensors_read(const Layer& layer);  // the inputs and the addend

}  // namespace sanlite
