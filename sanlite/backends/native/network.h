// A network: a checked list of layers, and the memory that one thread runs it in.
#pragma once

#include <memory>

#include "layers.h"
#include "packing.h"

namespace sanlite {

// Aligned bytes that only ever grow, so that a steady call allocates nothing.
class Buffer {
   public:
    uint8_t* data() const { return data_; }
    void reserve(Int bytes);  // loses the contents if it grows

   private:
    std::unique_ptr<uint8_t[]> memory_;
    uint8_t* data_ = nullptr;
    Int size_ = 0;
};

struct Workspace {
    std::vector<Buffer> slots;    // tensors that are never needed at the same time share one
    std::vector<Tensor> tensors;  // the image, then each layer's output
    Buffer scratch;
    double crop_seconds = 0, decode_seconds = 0;  // in all calls so far
};

class Network {
   public:
    // Throws std::invalid_argument for a list that does not fit together. Methods are chosen for an image of
    // `usual_pixels`.
    Network(const LayerList& list, const Kernels& chosen, Int usual_pixels);

    // Lays out the tensors for an image of this size, and returns the image for the caller to fill.
    Tensor prepare(Workspace& workspace, Int height, Int width) const;
    // `seconds`, if given, gets each layer's time.
    void run(Workspace& workspace, double* seconds = nullptr) const;

    const Kernels& kernels;
    std::vector<Shape> shapes;  // of each tensor
    std::vector<Int> outputs;   // the float tensors, in order

   private:
    struct Weights {
        Method method;
        Int packed, biases;  // where they start
    };

    Weights add_weights(const LayerList& list, const Layer& layer, Int pixels, Packer& packer);
    void assign_slots();

    std::vector<Layer> layers_;
    std::vector<Weights> weights_;
    Buffer packed_;
    std::vector<uint32_t> biases_;
    std::vector<float> scales_;
    Int slot_count_ = 0, scratch_bytes_ = 0, side_multiple_ = 1;
};

double seconds_now();

}  // namespace sanlite
