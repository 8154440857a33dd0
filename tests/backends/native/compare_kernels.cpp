// Runs the named kernels beside the reference on seeded random work, and fails at the first difference.
// It is a program of its own so that it can run under an emulator, where there is no Python.
#include <cstdio>
#include <random>
#include <stdexcept>
#include <string>

#include "faces.h"

using namespace sanlite;

namespace {

std::mt19937 generator;

Int between(Int low, Int high) { return low + Int(generator() % uint32_t(high - low + 1)); }
float uniform(float low, float high) { return low + (high - low) * float(between(0, 1 << 20)) / float(1 << 20); }
Int one_of(const std::vector<Int>& choices) { return choices[between(0, Int(choices.size()) - 1)]; }

// Writes a layer list. Each tensor of bytes, unless it is very wide, is also copied to floats to be compared.
struct Builder {
    struct Size {
        int32_t channels, reduction;
    };
    LayerList list;
    std::vector<Size> shapes = {{3, 1}};

    int32_t append(Layer layer, int32_t reduction) {
        list.layers.push_back(layer);
        shapes.push_back({layer.channels, reduction});
        const auto tensor = int32_t(shapes.size() - 1);
        if (layer.zero == NONE || layer.channels > 200) return tensor;
        Layer copy = start(CONVOLVE, tensor, layer.channels);
        copy.zero = NONE;
        copy.offset = 0;
        for (Int i = 0; i < Int{layer.channels} * layer.channels; ++i)
            list.weights.push_back(i % (layer.channels + 1) == 0);
        list.biases.resize(list.biases.size() + layer.channels, 0);
        list.scales.resize(list.biases.size(), 1);
        append(copy, reduction);
        return tensor;
    }

    Layer start(Operation operation, int32_t input, Int channels) const {
        return {operation,
                {input, NONE, NONE, NONE},
                NONE,
                int32_t(channels),
                1,
                1,
                int32_t(list.weights.size()),
                int32_t(list.biases.size()),
                int32_t(between(0, 1) * between(0, 255)),  // 0 is a ReLU's, whose border is skipped
                uniform(0.2F, 1),
                uniform(-0.5F, 1),
                uniform(-20, 130)};
    }

    // With `weight`, every weight is that; else they are random.
    int32_t convolve(const std::vector<int32_t>& inputs, Int channels, Int kernel, Int stride, int32_t addend = NONE,
                     int weight = 0) {
        Layer layer = start(CONVOLVE, inputs[0], channels);
        std::copy(inputs.begin(), inputs.end(), layer.inputs.begin());
        layer.kernel = int32_t(kernel);
        layer.stride = int32_t(stride);
        layer.addend = addend;
        Int window = 0;
        for (const int32_t input : inputs) window += kernel * kernel * shapes[input].channels;
        for (Int channel = 0; channel < channels; ++channel) {
            Int sum = 0;
            for (Int i = 0; i < window; ++i)
                sum += list.weights.emplace_back(int8_t(weight ? weight : between(-16, 16)));
            list.biases.push_back(int32_t(between(-999, 999) - 100 * sum));
            // Now and then a scale so large that the result passes 2^31.
            list.scales.push_back(between(0, 40) ? uniform(0.04F, 0.12F) / std::sqrt(float(window)) : 1e9F);
        }
        if (weight) layer.zero = NONE;
        return append(layer, shapes[inputs[0]].reduction * layer.stride);
    }

    int32_t patches() { return append(start(PATCHES, 0, 48), 4); }

    int32_t add(int32_t input, int32_t addend) {
        Layer layer = start(ADD, input, shapes[input].channels);
        layer.addend = addend;
        return append(layer, shapes[input].reduction);
    }
};

Int random_width() { return between(0, 2) ? between(1, 70) : one_of({16, 64, 80, 112}); }

LayerList random_network() {
    Builder net;
    const Int width = random_width();
    const int32_t stem = net.convolve({net.patches()}, width, 1, 1);
    const int32_t hidden = net.convolve({stem}, random_width(), 3, 1);
    const int32_t residual = net.convolve({hidden}, width, 3, 1, stem);
    const int32_t coarse = net.convolve({net.convolve({residual}, random_width(), 3, 2)}, width, 3, 1);
    const int32_t pooled = net.convolve({net.append(net.start(POOL, coarse, width), 0)}, width, 1, 1);
    std::vector<int32_t> parts = {net.add(residual, coarse), hidden, net.add(stem, pooled), net.add(stem, residual)};
    parts.resize(between(1, 4));
    net.convolve(parts, random_width(), 1, 1, NONE);
    return net.list;
}

// The largest sums that a layer of this width can have: every input 255, and every weight at its limit.
LayerList extreme_network(Int width) {
    Builder net;
    const int32_t white = net.convolve({net.patches()}, width, 1, 1);
    net.list.layers[white - 1].offset = 1e11F;
    std::fill_n(net.list.scales.begin() + net.list.layers[white - 1].first_bias, width, 0);
    for (const int weight : {-16, 16}) net.convolve({white}, 3, 3, 1, NONE, weight);
    // The same limit, with all of a group's sum in one weight.
    for (const int weight : {-128, 127}) {
        net.convolve({white}, 3, 3, 1, NONE, 1);
        auto one = net.list.weights.begin() + net.list.layers.back().first_weight;
        for (Int i = 0; one < net.list.weights.end(); ++i) *one++ = int8_t(i % 16 == 0 || i % 16 == 15 ? weight : 0);
    }
    return net.list;
}

void expect_same(const Tensor& a, const Tensor& b, Int item_bytes, const std::string& what) {
    for (Int y = 0; y < a.height; ++y) {
        for (Int x = 0; x < a.width; ++x) {
            if (std::memcmp(a.at(y, x), b.at(y, x), a.channels * item_bytes) != 0)
                throw std::runtime_error(what + " differs");
        }
    }
}

// Random pixels in a random layout, in no more bytes than they need, so that a sanitizer sees any read past them.
struct Picture {
    Int height, width;
    std::array<std::vector<uint8_t>, 3> memory;
    Frame frame{};

    Picture(Int rows, Int columns) : height(rows), width(columns) {
        const bool turned = !between(0, 3), upside_down = !between(0, 3), mirrored = !between(0, 3);
        // Makes the channels from `first` on, at these places in pixels of `step` bytes.
        const auto add = [&](Int first, const std::vector<Int>& places, Int step, Int down = 1, Int across = 1) {
            const Int tall = (height + down - 1) / down, wide = (width + across - 1) / across;
            const Int line = (turned ? tall : wide) * step + one_of({0, 0, 5});
            const Int row = turned ? step : line, pixel = turned ? line : step;
            std::vector<uint8_t>& bytes = memory[first];
            bytes.resize((tall - 1) * row + (wide - 1) * pixel + *std::max_element(places.begin(), places.end()) + 1);
            for (uint8_t& byte : bytes) byte = uint8_t(between(0, 3) ? generator() : 255);
            const uint8_t* corner = bytes.data() + upside_down * (tall - 1) * row + mirrored * (wide - 1) * pixel;
            for (const Int place : places)
                frame.channels[first++] = {corner + place, tall, wide, upside_down ? -row : row,
                                           mirrored ? -pixel : pixel};
        };
        const Int kind = between(0, 5), down = between(1, 2), across = between(1, 2);
        if (kind < 2) add(0, {0, 1, 2}, one_of({3, 3, 4, 6, 9}));
        if (kind == 2) add(0, {2, 1, 0}, between(3, 4));
        if (kind == 3) add(0, {0, 0, 0}, 1);
        if (kind < 4) return;
        add(0, {0}, between(1, 2));
        if (kind == 4) add(1, {0, between(1, 2)}, 4, down, across);
        for (Int i = 1; kind == 5 && i < 3; ++i) add(i, {0}, 1, down, across);
        frame.to_bgr = {1.16F, 2.02F, 0, -277, 1.16F, -0.39F, -0.81F, 136, 1.16F, 0, 1.6F, -223};
    }
};

void compare_network(const Kernels& kernels, const LayerList& list, Int usual_pixels, Int largest) {
    const Network ours(list, kernels, usual_pixels), reference(list, REFERENCE, usual_pixels);
    Workspace our_space, reference_space;
    for (int run = 0; run < 2; ++run) {  // the second finds the first one's leftovers
        const Picture picture(8 * between(1, largest), 8 * between(1, largest));
        const View view = {{1, 0, 0, 0, 1, 0}, picture.width, picture.height, picture.width, picture.height};
        run_view(ours, our_space, picture.frame, view);
        run_view(reference, reference_space, picture.frame, view);
        for (const Int tensor : ours.outputs) {
            expect_same(our_space.tensors[tensor], reference_space.tensors[tensor], 4,
                        "tensor " + std::to_string(tensor));
        }
    }
}

void compare_crop(const Kernels& kernels) {
    const Picture picture(between(1, 90), between(1, 170));
    const Int height = between(1, 30), width = between(1, 80);
    const float step = uniform(0.2F, 9), roll = between(0, 1) ? uniform(0, 7) : 0, a = step * std::cos(roll),
                b = step * std::sin(roll);
    Affine affine = {a, -b, uniform(-30, 120), b, a, uniform(-30, 90)};
    if (between(0, 1)) {  // the whole picture, as the finder sees it
        const float x = float(picture.width) / float(width), y = float(picture.height) / float(height);
        affine = {x, 0, (x - 1) / 2, 0, y, (y - 1) / 2};
    }
    if (between(0, 9) == 0) affine = {1, 0, 0, 0, 1, 0};
    if (between(0, 4) == 0) affine = {2, 0, 0.5F, 0, 2, 0.5F};
    if (between(0, 9) == 0) affine[between(0, 5)] = std::array<float, 4>{NAN, INFINITY, -1e30F, 3e9F}[between(0, 3)];
    std::vector<uint8_t> ours(3 * height * width), reference(ours);
    sample(kernels.sampling, picture.frame, affine, {ours.data(), height, width, 3, 3, 3 * width});
    sample(SAMPLE_REFERENCE, picture.frame, affine, {reference.data(), height, width, 3, 3, 3 * width});
    if (ours != reference) throw std::runtime_error("a crop differs");
}

void compare_decode(const Kernels& kernels) {
    const Int height = between(1, 6), width = between(1, 6), channels = between(1, 19),
              padded = round_up(channels, BLOCK);
    const Bicubic bicubic(one_of({1, 2, 3, 5, 8, 16, 32, 64}));
    std::vector<float> cells(height * width * padded);
    for (Int channel = 0; channel < channels; ++channel) {
        const Int kind = between(0, 3);  // noise, one hill, a few levels with many ties, or flat
        const float x = uniform(-1, float(width)), y = uniform(-1, float(height));
        for (Int cell = 0; cell < height * width; ++cell) {
            const float hill = 9 - 7 * std::hypot(float(cell % width) - x, float(cell / width) - y);
            cells[cell * padded + channel] = std::array<float, 4>{uniform(-9, 9), hill, float(between(0, 2)), x}[kind];
        }
    }
    const Tensor heatmaps = {
        reinterpret_cast<uint8_t*>(cells.data()), height, width, channels, 4 * padded, 4 * padded * width};
    Buffer scratch;
    scratch.reserve((height + 1) * (width + 1) * 64);
    std::vector<Peak> ours(channels), reference(channels);
    kernels.decode(heatmaps, bicubic, scratch.data(), ours.data());
    REFERENCE.decode(heatmaps, bicubic, nullptr, reference.data());
    for (Int i = 0; i < channels; ++i) {
        if (ours[i].value != reference[i].value || ours[i].row != reference[i].row ||
            ours[i].column != reference[i].column) {
            throw std::runtime_error("a peak differs");
        }
    }
}

void compare(const Kernels& kernels, int seed) {
    generator.seed(seed);
    const Int usual_pixels = seed % 2 ? 1 : 1 << 20;  // which decides between the methods
    compare_network(kernels, random_network(), usual_pixels, seed % 5 == 1 || seed % 5 == 2 ? 13 : 4);
    if (seed < 4) compare_network(kernels, extreme_network(seed < 2 ? 896 : 928), usual_pixels, 1);
    for (int i = 0; i < 60; ++i) compare_crop(kernels);
    for (int i = 0; i < 2; ++i) compare_decode(kernels);
}

}  // namespace

// compare_kernels SEEDS NAME...
int main(int count, char** arguments) {
    for (const Kernels* kernels : compiled_kernels()) {
        if (std::find(arguments + 2, arguments + count, std::string(kernels->name)) == arguments + count) continue;
        for (int seed = 0; seed < std::stoi(arguments[1]); ++seed) try {
                compare(*kernels, seed);
            } catch (const std::exception& error) {
                std::printf("%s, seed %d: %s\n", kernels->name, seed, error.what());
                return 1;
            }
        std::printf("%s agrees\n", kernels->name);
    }
}
