// A convolution's weights, rearranged once into the order in which its kernel reads them.
#pragma once

#include <map>
#include <tuple>

#include "layers.h"

namespace sanlite {

// Keeps all of a network's weights in the order of their use, so that a kernel can fetch the next layer's.
class Packer {
   public:
    // Where the packed weights start in `bytes`. The two streams share theirs, which are packed once.
    Int add(const Filter& filter, Method method);
    std::vector<uint8_t> bytes;

   private:
    std::map<std::tuple<const int8_t*, Int, Int, std::vector<Int>, Method>, Int> starts_;
};

}  // namespace sanlite
