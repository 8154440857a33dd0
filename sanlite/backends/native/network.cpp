#include "network.h"

#include <chrono>
#include <numeric>

#ifdef __linux__
#include <sys/mman.h>
#endif

namespace sanlite {
namespace {

constexpr Int MAX_WINOGRAD_CHANNELS = 896;  // with more, 64 times a sum may not fit 32 bits
constexpr Int SPARE_ROWS = 24;              // for what kernels read and write past a tensor's end
constexpr Int HUGE_PAGE = Int{2} << 20;

// The mean of each channel. The maps are small, so this needs no kernel of its own.
void pool(const Operands& layer) {
    const Tensor input = layer.inputs[0];
    std::array<int32_t, MAX_CHANNELS> sums{};
    for (Int y = 0; y < input.height; ++y) {
        for (Int x = 0; x < input.width; ++x) {
            const uint8_t* pixel = input.at(y, x);
            for (Int channel = 0; channel < input.channels; ++channel) sums[channel] += pixel[channel];
        }
    }
    const float scale = layer.scale / float(input.height * input.width);
    for (Int channel = 0; channel < input.channels; ++channel) {
        const float mean = float(sums[channel]) * scale + layer.offset;
        layer.output.data[channel] = uint8_t(std::nearbyint(std::clamp(mean, 0.0F, 255.0F)));
    }
}

// Makes each 4x4 patch of the image one pixel. Each copy runs four bytes over, into what is written next.
void gather_patches(const Tensor image, const Tensor patches) {
    for (Int y = 0; y < patches.height; ++y) {
        for (Int x = 0; x < patches.width; ++x) {
            for (Int row = 0; row < 4; ++row)
                std::memcpy(patches.at(y, x) + 12 * row, image.at(4 * y + row, 4 * x), 16);
        }
    }
}

void fill_border(const Tensor& tensor, int zero) {
    for (const Int y : {Int{-1}, tensor.height}) std::memset(tensor.at(y, -1), zero, tensor.row);
    // One row's right border and the next one's left lie side by side.
    const Int between = tensor.row - tensor.width * tensor.pixel;
    for (Int y = -1; y < tensor.height; ++y) std::memset(tensor.at(y, tensor.width), zero, between);
}

}  // namespace

double seconds_now() {
    return std::chrono::duration<double>(std::chrono::steady_clock::now().time_since_epoch()).count();
}

void Buffer::reserve(Int bytes) {
    if (bytes <= size_) return;
    const Int alignment = bytes >= HUGE_PAGE / 2 ? HUGE_PAGE : 64, size = round_up(bytes, alignment);
    size_ = 0;
    memory_.reset(new uint8_t[size + alignment]);  // Windows has no `aligned_alloc`
    data_ = memory_.get() + (alignment - uintptr_t(memory_.get()) % alignment);
#ifdef MADV_HUGEPAGE
    if (alignment == HUGE_PAGE) madvise(data_, size, MADV_HUGEPAGE);  // the weights would overflow the TLB
#endif
    std::memset(data_, 0, size);
    size_ = size;
}

Network::Network(const LayerList& list, const Kernels& chosen, Int usual_pixels)
    : kernels(chosen), shapes(checked_shapes(list)), layers_(list.layers), weights_(layers_.size()) {
    Packer packer;
    for (size_t index = 0; index < layers_.size(); ++index) {
        const Layer& layer = layers_[index];
        const Int reduction = shapes[index + 1].reduction;
        side_multiple_ = std::max(side_multiple_, reduction);
        if (layer.zero == NONE) outputs.push_back(Int(index) + 1);
        if (layer.operation != CONVOLVE) continue;
        shapes[layer.inputs[0]].needs_border |= layer.kernel == 3;
        weights_[index] = add_weights(list, layer, reduction ? usual_pixels / (reduction * reduction) : 1, packer);
    }
    require(!outputs.empty(), "no layer gives floats");
    packed_.reserve(Int(packer.bytes.size()));
    std::copy(packer.bytes.begin(), packer.bytes.end(), packed_.data());
    assign_slots();
}

Network::Weights Network::add_weights(const LayerList& list, const Layer& layer, Int pixels, Packer& packer) {
    const Filter filter = filter_of(list, layer, shapes);
    Method method = kernels.method(pixels, filter.depth());
    const bool suits_winograd = layer.kernel == 3 && layer.stride == 1 && filter.depth() <= MAX_WINOGRAD_CHANNELS;
    if (method == Method::winograd && !suits_winograd) method = Method::direct;
    if (method == Method::winograd) {  // each of a tile's 36 positions has products and transformed inputs
        const Int position_bytes = MAX_BLOCKS * BLOCK * 4 + round_up(2 * filter.depth(), 64);
        scratch_bytes_ = std::max(scratch_bytes_, MAX_TILES * 36 * position_bytes);
    }
    const Weights weights = {method, packer.add(filter, method), Int(biases_.size())};
    const Int window = filter.size() / filter.outputs;
    for (Int channel = 0; channel < layer.channels; ++channel) {
        const int8_t* first = filter.weights + channel * window;
        const int flipped = kernels.signed_inputs ? 128 * std::accumulate(first, first + window, 0) : 0;
        biases_.push_back(uint32_t(list.biases[layer.first_bias + channel]) + uint32_t(flipped));
        scales_.push_back(list.scales[layer.first_bias + channel]);
    }
    biases_.resize(round_up(Int(biases_.size()), BLOCK));
    scales_.resize(biases_.size());
    return weights;
}

// A new tensor takes the slot that was freed last, which is the likeliest to be in the cache.
void Network::assign_slots() {
    std::vector<size_t> last_reader(shapes.size(), layers_.size());
    for (size_t index = 0; index < layers_.size(); ++index) {
        for (const Int tensor : tensors_read(layers_[index])) last_reader[tensor] = index;
    }
    std::vector<Int> unused;
    slot_count_ = 1;
    for (size_t index = 0; index < layers_.size(); ++index) {
        if (unused.empty()) unused.push_back(slot_count_++);
        shapes[index + 1].slot = unused.back();
        unused.pop_back();
        for (size_t tensor = 0; tensor <= index; ++tensor) {
            if (last_reader[tensor] == index) unused.push_back(shapes[tensor].slot);
        }
    }
}

Tensor Network::prepare(Workspace& workspace, Int height, Int width) const {
    for (const Int side : {height, width}) {
        require(side > 0 && side <= MAX_SIDE && side % side_multiple_ == 0,
                "the network cannot take an image of this size");
    }
    auto& tensors = workspace.tensors;
    if (!tensors.empty() && tensors[0].height == height && tensors[0].width == width) return tensors[0];
    tensors.clear();  // an allocation may fail

    std::vector<Tensor> laid_out;
    workspace.slots.resize(slot_count_);
    for (const Shape& shape : shapes) {
        const Int rows = shape.reduction ? height / shape.reduction : 1,
                  columns = shape.reduction ? width / shape.reduction : 1;
        const Int row = (round_up(columns, 4) + 2) * shape.pixel;
        laid_out.push_back({nullptr, rows, columns, shape.channels, shape.pixel, row});
        workspace.slots[shape.slot].reserve((rows + SPARE_ROWS) * row);
        // The decode keeps a vector for each patch of a heatmap.
        workspace.scratch.reserve(std::max(scratch_bytes_, shape.floats ? (rows + 1) * (columns + 1) * 64 : 0));
    }
    for (size_t index = 0; index < shapes.size(); ++index) {
        Tensor& tensor = laid_out[index];
        tensor.data = workspace.slots[shapes[index].slot].data() + tensor.row + tensor.pixel;
    }
    tensors = std::move(laid_out);
    return tensors[0];
}

void Network::run(Workspace& workspace, double* seconds) const {
    for (size_t index = 0; index < layers_.size(); ++index) {
        const double start = seconds ? seconds_now() : 0;
        const Layer& layer = layers_[index];
        Operands operands{};
        operands.input_count = count_inputs(layer);
        for (Int i = 0; i < operands.input_count; ++i) operands.inputs[i] = workspace.tensors[layer.inputs[i]];
        if (layer.addend != NONE) operands.addend = workspace.tensors[layer.addend];
        operands.output = workspace.tensors[index + 1];
        operands.float_output = layer.zero == NONE;
        operands.scale = layer.scale;
        operands.addend_scale = layer.addend_scale;
        operands.offset = layer.offset;
        if (layer.operation == CONVOLVE) {
            const Weights& weights = weights_[index];
            operands.kernel = layer.kernel;
            operands.stride = layer.stride;
            operands.skips_border =
                layer.kernel == 3 && layers_[layer.inputs[0] - 1].zero == 0 && !kernels.signed_inputs;
            operands.method = weights.method;
            operands.weights = packed_.data() + weights.packed;
            operands.biases = &biases_[weights.biases];
            operands.scales = &scales_[weights.biases];
            operands.scratch = workspace.scratch.data();
            kernels.convolve(operands);
        } else if (layer.operation == ADD) {
            kernels.add(operands);
        } else if (layer.operation == PATCHES) {
            gather_patches(operands.inputs[0], operands.output);
        } else {
            pool(operands);
        }
        if (shapes[index + 1].needs_border) fill_border(operands.output, layer.zero);
        if (seconds) seconds[index] = seconds_now() - start;
    }
}

std::vector<const Kernels*> compiled_kernels() {
#if defined(SANLITE_X86) && defined(SANLITE_GNU)
    return {&AVX512_VNNI, &AVX_VNNI, &AVX2, &REFERENCE};
#elif defined(SANLITE_X86)
    return {&AVX_VNNI, &AVX2, &REFERENCE};
#elif defined(__aarch64__) && defined(SANLITE_GNU)
    return {&ARM_DOT, &REFERENCE};
#else
    return {&REFERENCE};
#endif
}

}  // namespace sanlite
