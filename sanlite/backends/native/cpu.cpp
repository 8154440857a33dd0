// Which instruction sets this CPU has. `__builtin_cpu_supports` needs a library that not every system links.
#include "kernels.h"

#ifdef SANLITE_X86
#ifdef _MSC_VER
#include <intrin.h>
#else
#include <cpuid.h>
#endif

namespace sanlite {
namespace {

struct Registers {
    uint32_t eax, ebx, ecx, edx;
};

#ifdef _MSC_VER
Registers cpuid(int leaf, int part) {
    int r[4];
    __cpuidex(r, leaf, part);
    return {uint32_t(r[0]), uint32_t(r[1]), uint32_t(r[2]), uint32_t(r[3])};
}

uint32_t saved_registers() { return uint32_t(_xgetbv(0)); }
#else
Registers cpuid(int leaf, int part) {
    Registers r{};
    __cpuid_count(leaf, part, r.eax, r.ebx, r.ecx, r.edx);
    return r;
}

uint32_t saved_registers() {
    uint32_t low = 0;
    asm volatile("xgetbv" : "=a"(low) : "c"(0) : "edx");
    return low;
}
#endif

bool has(uint32_t bits, uint32_t wanted) { return (bits & wanted) == wanted; }

}  // namespace

// An instruction set also needs the system to save its registers when it switches threads.
bool has_avx2() {
    constexpr uint32_t OSXSAVE = 1U << 27, YMM = 0x06, AVX2_BIT = 1U << 5;
    return cpuid(0, 0).eax >= 7 && has(cpuid(1, 0).ecx, OSXSAVE) && has(saved_registers(), YMM) &&
           has(cpuid(7, 0).ebx, AVX2_BIT);
}

bool has_avx_vnni() { return has_avx2() && cpuid(7, 0).eax >= 1 && has(cpuid(7, 1).eax, 1U << 4); }

bool has_avx512_vnni() {
    constexpr uint32_t ZMM = 0xE0, F_AND_BW = 1U << 16 | 1U << 30, VNNI = 1U << 11;
    return has_avx2() && has(saved_registers(), ZMM) && has(cpuid(7, 0).ebx, F_AND_BW) && has(cpuid(7, 0).ecx, VNNI);
}

}  // namespace sanlite
#endif
