// The 256-bit vectors that avx2.cpp and avx_vnni.cpp share.

#ifdef SANLITE_GNU
using Ints = uint32_t __attribute__((vector_size(32)));
using SignedInts = int32_t __attribute__((vector_size(32)));
using Floats = float __attribute__((vector_size(32)));
using Shorts = uint16_t __attribute__((vector_size(32)));

// Keeps a vector in its register. Without this, GCC copies the sums in each step, and reloads the weights.
inline Ints pinned(Ints vector) {
    asm("" : "+v"(vector));
    return vector;
}
#else
#include "vector_classes.h"

inline Ints pinned(Ints vector) { return vector; }
#endif

constexpr Int TILE_ROWS = 1, TILE_BLOCKS = 1;

inline Floats to_floats(Ints ints) { return _mm256_cvtepi32_ps(__m256i(ints)); }
inline Floats max(Floats a, Floats b) { return _mm256_max_ps(a, b); }
inline uint32_t at_least(Floats a, Floats b) { return _mm256_movemask_ps(_mm256_cmp_ps(a, b, _CMP_GE_OQ)); }

inline Ints widen_to_ints(const uint8_t* bytes) {
    return Ints(_mm256_cvtepu8_epi32(_mm_loadl_epi64(reinterpret_cast<const __m128i*>(bytes))));
}

inline Shorts widen_to_shorts(const uint8_t* bytes) {
    return Shorts(_mm256_cvtepu8_epi16(_mm_loadu_si128(reinterpret_cast<const __m128i*>(bytes))));
}

inline void store_bytes(uint8_t* to, const Floats* values) {
    const __m256 most = _mm256_set1_ps(255);  // a float beyond 2^31 would convert to a negative number
    const __m256i shorts = _mm256_packs_epi32(_mm256_cvtps_epi32(_mm256_min_ps(values[0], most)),
                                              _mm256_cvtps_epi32(_mm256_min_ps(values[1], most)));
    const __m128i bytes = _mm_packus_epi16(_mm256_castsi256_si128(shorts), _mm256_extracti128_si256(shorts, 1));
    _mm_storeu_si128(reinterpret_cast<__m128i*>(to), _mm_shuffle_epi32(bytes, _MM_SHUFFLE(3, 1, 2, 0)));
}
