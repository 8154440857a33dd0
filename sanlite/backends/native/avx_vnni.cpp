// x86-64 with the 256-bit dot products of AVX-VNNI: Intel's laptops and desktops from Alder Lake.
#include "kernels.h"

#ifdef SANLITE_X86
#include <immintrin.h>

namespace sanlite {
namespace {

// Products of 16 bits run at half the rate of those of 8, so Winograd's method gains only on wide layers.
Method method(Int pixels, Int channels) { return pixels >= 256 && channels >= 64 ? Method::winograd : Method::direct; }

BEGIN_TARGET("avx2,avxvnni")
#include "vector_256.h"

constexpr bool HAS_DOT_PRODUCT = true;

inline Ints dot_shorts(Ints sums, Ints inputs, Ints weights) {
    return pinned(Ints(_mm256_dpwssd_avx_epi32(__m256i(sums), __m256i(inputs), __m256i(weights))));
}

inline Ints dot_bytes(Ints sums, Ints inputs, Ints weights) {
    return pinned(Ints(_mm256_dpbusd_avx_epi32(__m256i(sums), __m256i(inputs), __m256i(weights))));
}

#include "vector_layers.h"
#include "vector_winograd.h"
#include "vector_decode.h"
END_TARGET

}  // namespace

const Kernels AVX_VNNI = {"avx-vnni", has_avx_vnni, method, false, convolve, add, SAMPLE_AVX2, decode};

}  // namespace sanlite
#endif
