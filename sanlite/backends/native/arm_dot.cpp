// 64-bit Arm with the dot-product extension: Jetson Orin, Raspberry Pi 5, Graviton 2 and Apple's chips.
#include "kernels.h"

#if defined(__aarch64__) && defined(SANLITE_GNU)
#include <arm_neon.h>
#ifdef __linux__
#include <sys/auxv.h>
#endif

namespace sanlite {
namespace {

#ifdef __linux__
bool supported() { return getauxval(AT_HWCAP) & HWCAP_ASIMDDP; }
#elif defined(__ARM_FEATURE_DOTPROD)
bool supported() { return true; }
#else
bool supported() { return false; }
#endif

// There is no dot product of 16 bits, which Winograd's method would need.
Method method(Int /*pixels*/, Int /*channels*/) { return Method::direct; }

#ifdef __clang__
BEGIN_TARGET("dotprod")
#else
BEGIN_TARGET("arch=armv8.2-a+dotprod")
#endif
using Ints = uint32_t __attribute__((vector_size(16)));
using SignedInts = int32_t __attribute__((vector_size(16)));
using Floats = float __attribute__((vector_size(16)));

constexpr Int TILE_ROWS = 1, TILE_BLOCKS = 1;
constexpr bool HAS_DOT_PRODUCT = true;

inline Floats to_floats(Ints ints) { return __builtin_convertvector(SignedInts(ints), Floats); }
inline Floats max(Floats a, Floats b) { return vmaxq_f32(a, b); }
inline uint32_t at_least(Floats a, Floats b) { return vaddvq_u32(Ints(a >= b) & Ints{1, 2, 4, 8}); }
inline Ints widen_to_ints(const uint8_t* bytes) { return vmovl_u16(vget_low_u16(vmovl_u8(vld1_u8(bytes)))); }

inline uint8x8_t to_bytes(Floats low, Floats high) {
    return vqmovun_s16(vcombine_s16(vqmovn_s32(vcvtnq_s32_f32(low)), vqmovn_s32(vcvtnq_s32_f32(high))));
}

inline void store_bytes(uint8_t* to, const Floats* values) {
    vst1q_u8(to, vcombine_u8(to_bytes(values[0], values[1]), to_bytes(values[2], values[3])));
}

inline Ints pinned(Ints vector) { return vector; }  // the assembly below does that already

// Both sides of sdot are signed. Flipping the inputs' top bits takes 128 off them, and the biases make up for it.
inline Ints dot_bytes(Ints sums, Ints inputs, Ints weights) {
    asm("sdot %0.4s, %1.16b, %2.16b" : "+w"(sums) : "w"(inputs ^ 0x80808080U), "w"(weights));
    return sums;
}

#include "vector_layers.h"
#include "vector_decode.h"
END_TARGET

}  // namespace

const Kernels ARM_DOT = {"arm-dot", supported, method, true, convolve_direct, add, SAMPLE_REFERENCE, decode};

}  // namespace sanlite
#endif
