// A convolution's weights, rearranged once into the order in which its kernel reads them.
#pragma once

#include "kernels.h"

namespace sanlite {

struct Filter {
    const int8_t* weights;  // [output][row][column][input]
    Int outputs, kernel;
    std::vector<Int> inputs;  // the channels of each tensor that it reads

    Int depth() const;
    Int size() const { return outputs * kernel * kernel * depth(); }
};

// Appends the packed weights to `packed`, which stays a multiple of 64 bytes.
void pack(const Filter& filter, Method method, std::vector<uint8_t>& packed);

}  // namespace sanlite
