// x86-64 with AVX2 and no dot-product instruction: Intel from Haswell, and AMD up to Zen 3.
#include "kernels.h"

#ifdef SANLITE_X86
#include <immintrin.h>

namespace sanlite {
namespace {

BEGIN_TARGET("avx2")
#include "vector_256.h"

constexpr bool HAS_DOT_PRODUCT = false;

inline Ints dot_shorts(Ints sums, Ints inputs, Ints weights) {
    return pinned(sums + Ints(_mm256_madd_epi16(__m256i(inputs), __m256i(weights))));
}

// These sums have 16 bits.
inline Ints dot_bytes(Ints sums, Ints inputs, Ints weights) {
    return pinned(Ints(Shorts(sums) + Shorts(_mm256_maddubs_epi16(__m256i(inputs), __m256i(weights)))));
}

#include "vector_layers.h"
#include "vector_winograd.h"
#include "vector_decode.h"
END_TARGET

// Direct convolution is slow here, so Winograd's larger weights pay on any map that fills a batch of four tiles.
Method method(Int pixels, Int /*channels*/) { return pixels >= 64 ? Method::winograd : Method::direct; }

}  // namespace

const Kernels AVX2 = {"avx2", has_avx2, method, false, convolve, add, SAMPLE_AVX2, decode};

}  // namespace sanlite
#endif
