// x86-64 with AVX2 and no dot-product instruction: Intel from Haswell, and AMD up to Zen 3.
#include "kernels.h"

#ifdef __x86_64__
#include <immintrin.h>

namespace sanlite {
namespace {

bool supported() { return __builtin_cpu_supports("avx2"); }

// Products of 16 bits cost no more than those of 8 here, so Winograd's method always pays.
Method method(Int pixels, Int /*channels*/) { return pixels >= 256 ? Method::winograd4 : Method::winograd2; }

BEGIN_TARGET("avx2")
#include "vector_256.h"

inline Ints dot_shorts(Ints sums, Ints inputs, Ints weights) {
    return sums + Ints(_mm256_madd_epi16(__m256i(inputs), __m256i(weights)));
}

// Two products are added in 16 bits, which is why weights stay within 64.
inline Ints dot_bytes(Ints sums, Ints inputs, Ints weights) {
    return dot_shorts(sums, Ints(_mm256_maddubs_epi16(__m256i(inputs), __m256i(weights))), Ints(_mm256_set1_epi16(1)));
}

#include "vector_layers.h"
#include "vector_winograd.h"
#include "vector_decode.h"
END_TARGET

}  // namespace

const Kernels AVX2 = {"avx2", supported, method, false, convolve, add, crop_avx2, decode};

}  // namespace sanlite
#endif
