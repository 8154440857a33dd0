// What C++17 has no words for. GCC and Clang have their own; any other compiler is taken to be like MSVC.
#pragma once

#include <cstdint>

#if defined(__x86_64__) || (defined(_M_X64) && !defined(_M_ARM64EC))
#define SANLITE_X86
#endif
// A test defines SANLITE_NO_EXTENSIONS, to run the code that MSVC gets.
#if defined(__GNUC__) && !defined(SANLITE_NO_EXTENSIONS)
#define SANLITE_GNU
#endif

#ifdef SANLITE_GNU
#define PRAGMA(...) _Pragma(#__VA_ARGS__)
#define UNROLLED PRAGMA(GCC unroll 16)
#define INLINE inline __attribute__((always_inline))
#elif defined(_MSC_VER)
#define UNROLLED
#define INLINE __forceinline
#else
#define UNROLLED
#define INLINE inline
#endif

// Compiles the code between the two for an instruction set. The rest of the library stays fit for any CPU.
#ifndef BEGIN_TARGET
#ifndef SANLITE_GNU
#define BEGIN_TARGET(set)  // MSVC takes any intrinsic anywhere
#define END_TARGET
#elif defined(__clang__)
#define BEGIN_TARGET(set) PRAGMA(clang attribute push(__attribute__((target(set))), apply_to = function))
#define END_TARGET PRAGMA(clang attribute pop)
#else
#define BEGIN_TARGET(set) PRAGMA(GCC push_options) PRAGMA(GCC target(set))
#define END_TARGET PRAGMA(GCC pop_options)
#endif
#endif

// Starts to bring a line into the second cache.
#ifdef SANLITE_GNU
#define PREFETCH(address) __builtin_prefetch(address, 0, 2)
#else
#define PREFETCH(address) _mm_prefetch(reinterpret_cast<const char*>(address), _MM_HINT_T1)
#endif

namespace sanlite {

inline int lowest_bit(uint32_t bits) {
#ifdef SANLITE_GNU
    return __builtin_ctz(bits);
#else
    int bit = 0;
    while (!(bits >> bit & 1)) ++bit;
    return bit;
#endif
}

}  // namespace sanlite
