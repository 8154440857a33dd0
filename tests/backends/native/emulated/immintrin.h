// Stands in for the compiler's header, so that any x86 kernel runs on any x86-64 CPU, through SIMDe.
#pragma once
#define SIMDE_ENABLE_NATIVE_ALIASES
#include <simde/x86/avx512.h>

// What SIMDe 0.7 lacks, from Intel's description of each instruction.
template <class To, class From, int Count, class Result, class Vector, class Convert>
Result convert_each(Vector vector, Convert convert) {
    From from[Count];
    To to[Count];
    std::memcpy(from, &vector, sizeof from);
    std::transform(from, from + Count, to, convert);
    Result result;
    std::memcpy(&result, to, sizeof result);
    return result;
}
#define SAME [](auto value) { return value; }
#define _mm512_cvtepu8_epi32(a) convert_each<uint32_t, uint8_t, 16, __m512i>(a, SAME)
#define _mm512_cvtepu8_epi16(a) convert_each<uint16_t, uint8_t, 32, __m512i>(a, SAME)
#define _mm512_cvtusepi32_epi8(a) \
    convert_each<uint8_t, uint32_t, 16, __m128i>(a, [](uint32_t value) { return std::min(value, 255U); })
#define _mm512_cvtps_epi32(a) \
    convert_each<int32_t, float, 16, __m512i>(a, [](float value) { return _mm_cvtss_si32(_mm_set_ss(value)); })

// AVX-VNNI's instructions are AVX-512 VNNI's in another encoding.
#define _mm256_dpbusd_avx_epi32 simde_mm256_dpbusd_epi32
#define _mm256_dpwssd_avx_epi32 simde_mm256_dpwssd_epi32
#define asm(...)
