// x86-64 with the 512-bit dot products of AVX-512 VNNI: Intel's servers from Cascade Lake, and AMD from Zen 4.
#include "kernels.h"

#if defined(SANLITE_X86) && defined(SANLITE_GNU)
#ifndef __clang__
#pragma GCC diagnostic ignored "-Wmaybe-uninitialized"  // GCC 12 says this of its own AVX-512 header
#endif
#include <immintrin.h>

namespace sanlite {
namespace {

BEGIN_TARGET("avx512f,avx512bw,avx512vnni")
using Ints = uint32_t __attribute__((vector_size(64)));
using SignedInts = int32_t __attribute__((vector_size(64)));
using Floats = float __attribute__((vector_size(64)));
using Shorts = uint16_t __attribute__((vector_size(64)));

constexpr Int TILE_ROWS = 2, TILE_BLOCKS = 3;
constexpr bool HAS_DOT_PRODUCT = true;

inline Floats to_floats(Ints ints) { return __builtin_convertvector(SignedInts(ints), Floats); }
inline Floats max(Floats a, Floats b) { return _mm512_max_ps(a, b); }
inline uint32_t at_least(Floats a, Floats b) { return _mm512_cmp_ps_mask(a, b, _CMP_GE_OQ); }

inline Ints widen_to_ints(const uint8_t* bytes) {
    return Ints(_mm512_cvtepu8_epi32(_mm_loadu_si128(reinterpret_cast<const __m128i*>(bytes))));
}

inline Shorts widen_to_shorts(const uint8_t* bytes) {
    return Shorts(_mm512_cvtepu8_epi16(_mm256_loadu_si256(reinterpret_cast<const __m256i*>(bytes))));
}

inline void store_bytes(uint8_t* to, const Floats* values) {
    // A float beyond 2^31 converts to 2^31, which narrows to 255 like any other large number.
    const __m512i ints = _mm512_cvtps_epi32(max(values[0], Floats{}));
    _mm_storeu_si128(reinterpret_cast<__m128i*>(to), _mm512_cvtusepi32_epi8(ints));
}

// Keeps a vector in its register. Without this, GCC copies the sums in each step, and reloads the weights.
inline Ints pinned(Ints vector) {
    asm("" : "+v"(vector));
    return vector;
}

inline Ints dot_shorts(Ints sums, Ints inputs, Ints weights) {
    return pinned(Ints(_mm512_dpwssd_epi32(__m512i(sums), __m512i(inputs), __m512i(weights))));
}

inline Ints dot_bytes(Ints sums, Ints inputs, Ints weights) {
    return pinned(Ints(_mm512_dpbusd_epi32(__m512i(sums), __m512i(inputs), __m512i(weights))));
}

#include "vector_layers.h"
#include "vector_winograd.h"
#include "vector_decode.h"
END_TARGET

// Winograd's weights are eight times as large, and on small, wide maps reading them costs more than it saves.
Method method(Int pixels, Int channels) {
    return pixels >= (channels > 96 ? 256 : 64) ? Method::winograd : Method::direct;
}

}  // namespace

const Kernels AVX512_VNNI = {"avx512-vnni", has_avx512_vnni, method, false, convolve, add, SAMPLE_AVX2, decode};

}  // namespace sanlite
#endif
