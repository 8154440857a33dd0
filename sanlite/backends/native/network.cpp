#include "network.h"

#include <chrono>
#include <map>
#include <numeric>
#include <stdexcept>
#include <string>

#include "packing.h"

#ifdef __linux__
#include <sys/mman.h>
#endif

namespace sanlite {
namespace {

constexpr Int MAX_LAYERS = 512, MAX_CHANNELS = 1024, MAX_SIDE = 2048;
constexpr Int MAX_PACKED_BYTES = Int{1} << 28;
constexpr Int MAX_GROUP = 128;
constexpr Int MAX_WINOGRAD_CHANNELS = 896;  // with more, 64 times a sum may not fit 32 bits
constexpr Int SPARE_ROWS = 24;              // for what kernels read and write past a tensor's end
constexpr Int HUGE_PAGE = Int{2} << 20;

bool is_modest(float number) { return std::abs(number) < 1e12F; }  // so no result is infinite or NaN

Int count_inputs(const Layer& layer) {
    return std::find(layer.inputs.begin(), layer.inputs.end(), NONE) - layer.inputs.begin();
}

std::vector<Int> tensors_read(const Layer& layer) {
    std::vector<Int> tensors(layer.inputs.begin(), layer.inputs.begin() + count_inputs(layer));
    if (layer.addend != NONE) tensors.push_back(layer.addend);
    return tensors;
}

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

Filter checked_filter(const LayerList& list, const Layer& layer, const std::vector<Network::Shape>& shapes) {
    Filter filter = {nullptr, layer.channels, layer.kernel, {}};
    for (Int i = 0; i < count_inputs(layer); ++i) filter.inputs.push_back(shapes[layer.inputs[i]].channels);
    require(layer.first_weight >= 0 && layer.first_weight + filter.size() <= Int(list.weights.size()),
            "its weights lie outside the array");
    require(layer.first_bias >= 0 && Int{layer.first_bias} + layer.channels <= Int(list.biases.size()),
            "its biases lie outside the array");
    filter.weights = list.weights.data() + layer.first_weight;
    require(groups_fit(filter), "its weights are too large");
    return filter;
}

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

void require(bool condition, const char* fault) {
    if (!condition) throw std::invalid_argument(fault);
}

void Buffer::reserve(Int bytes) {
    if (bytes <= size_) return;
    const Int alignment = bytes >= HUGE_PAGE / 2 ? HUGE_PAGE : 64, size = round_up(bytes, alignment);
    size_ = 0;
    data_.reset(static_cast<uint8_t*>(std::aligned_alloc(alignment, size)));
    if (!data_) throw std::bad_alloc();
#ifdef MADV_HUGEPAGE
    if (alignment == HUGE_PAGE) madvise(data_.get(), size, MADV_HUGEPAGE);  // the weights would overflow the TLB
#endif
    std::memset(data_.get(), 0, size);
    size_ = size;
}

Network::Network(const LayerList& list, const Kernels& chosen, Int usual_pixels)
    : kernels(chosen), shapes{{3, 1, 3, false}}, layers_(list.layers), weights_(layers_.size()) {
    require(Int(layers_.size()) <= MAX_LAYERS, "it has too many layers");
    require(list.biases.size() == list.scales.size(), "its biases and scales differ in number");
    require(std::all_of(list.scales.begin(), list.scales.end(), is_modest), "a scale is huge or NaN");

    std::vector<uint8_t> packed;
    std::map<std::vector<Int>, Int> packed_at;  // the two streams share their weights
    for (size_t index = 0; index < layers_.size(); ++index) try {
            const Layer& layer = layers_[index];
            const Shape shape = check(layer);
            shapes.push_back(shape);
            side_multiple_ = std::max(side_multiple_, shape.reduction);
            if (shape.floats) outputs.push_back(Int(index) + 1);
            if (layer.operation != CONVOLVE) continue;

            const Filter filter = checked_filter(list, layer, shapes);
            shapes[layer.inputs[0]].needs_border |= layer.kernel == 3;
            Method method = kernels.method(shape.reduction ? usual_pixels / (shape.reduction * shape.reduction) : 1,
                                           filter.depth());
            const bool suits_winograd =
                layer.kernel == 3 && layer.stride == 1 && filter.depth() <= MAX_WINOGRAD_CHANNELS;
            if (method != Method::reference && !suits_winograd) method = Method::direct;
            if (suits_winograd) {
                scratch_bytes_ = std::max(scratch_bytes_,
                                          MAX_TILES * 36 * (MAX_BLOCKS * BLOCK * 4 + round_up(2 * filter.depth(), 64)));
            }

            std::vector<Int> key = filter.inputs;
            key.insert(key.end(), {layer.first_weight, layer.channels, layer.kernel, Int(method)});
            const auto [place, is_new] = packed_at.emplace(key, Int(packed.size()));
            if (is_new) pack(filter, method, packed);
            require(Int(packed.size()) <= MAX_PACKED_BYTES, "the network is too large");

            weights_[index] = {method, place->second, Int(biases_.size())};
            const Int window = filter.size() / filter.outputs;
            for (Int channel = 0; channel < layer.channels; ++channel) {
                const int8_t* first = filter.weights + channel * window;
                const int flipped = kernels.signed_inputs ? 128 * std::accumulate(first, first + window, 0) : 0;
                biases_.push_back(uint32_t(list.biases[layer.first_bias + channel]) + uint32_t(flipped));
                scales_.push_back(list.scales[layer.first_bias + channel]);
            }
            biases_.resize(round_up(Int(biases_.size()), BLOCK));
            scales_.resize(biases_.size());
        } catch (const std::invalid_argument& fault) {
            throw std::invalid_argument("layer " + std::to_string(index) + ": " + fault.what());
        }
    require(!outputs.empty(), "no layer gives floats");
    packed_.reserve(Int(packed.size()));
    std::copy(packed.begin(), packed.end(), packed_.data());
    assign_slots();
}

// The shape of the next layer's output, if the layer fits the tensors before it.
Network::Shape Network::check(const Layer& layer) const {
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
#if defined(__x86_64__)
    return {&AVX512_VNNI, &AVX_VNNI, &AVX2, &REFERENCE};
#elif defined(__aarch64__)
    return {&ARM_DOT, &REFERENCE};
#else
    return {&REFERENCE};
#endif
}

}  // namespace sanlite
