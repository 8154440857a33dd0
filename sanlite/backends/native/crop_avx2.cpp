// `crop_reference`, eight pixels at a time. All the x86-64 kernels use it.
#include "kernels.h"

#ifdef __x86_64__
#include <immintrin.h>

namespace sanlite {
BEGIN_TARGET("avx2")
namespace {

struct Pairs {
    __m256i first;
    __m256i weights;  // the near and the far pixel's, in 16 bits each
};

inline Pairs pixels_round(__m256 positions, Int length) {
    const __m256 inside =
        _mm256_min_ps(_mm256_max_ps(positions, _mm256_set1_ps(-64)), _mm256_set1_ps(float(length * 64)));
    const __m256i fixed = _mm256_cvtps_epi32(inside);
    const __m256i first = _mm256_min_epi32(_mm256_max_epi32(_mm256_srai_epi32(fixed, 6), _mm256_setzero_si256()),
                                           _mm256_set1_epi32(int(length) - 2));
    const __m256i past = _mm256_sub_epi32(fixed, _mm256_slli_epi32(first, 6));
    const __m256i twice = _mm256_blend_epi16(past, _mm256_slli_epi32(past, 16), 0xAA);
    const __m256i away = _mm256_abs_epi16(_mm256_sub_epi16(twice, _mm256_set1_epi32(64 << 16)));
    return {first, _mm256_subs_epu16(_mm256_set1_epi16(64), away)};
}

inline __m256i broadcast(const uint8_t* from) {
    int64_t bytes = 0;
    std::memcpy(&bytes, from, 8);
    return _mm256_set1_epi64x(bytes);
}

// Eight bytes from offsets 0, 1, 4 and 5. The gather instruction is slower on most CPUs.
inline __m256i gather(const uint8_t* base, const int32_t* offsets) {
    return _mm256_blend_epi32(_mm256_blend_epi32(broadcast(base + offsets[0]), broadcast(base + offsets[1]), 0x0C),
                              _mm256_blend_epi32(broadcast(base + offsets[4]), broadcast(base + offsets[5]), 0xC0),
                              0xF0);
}

// Picks bytes for two pixels of each 128-bit half: `pattern` for the first, and `step` further on for the second.
inline __m256i pick(__m256i bytes, int64_t pattern, int64_t step) {
    const int64_t second = pattern + step * 0x0101010101010101;
    return _mm256_shuffle_epi8(bytes, _mm256_setr_epi64x(pattern, second, pattern, second));
}

// One sample of pixels 0, 1, 4 and 5, or with `Pixel` = 2 of the other four, as four 16-bit channels each.
template <int64_t Pixel>
inline __m256i sample(const uint8_t* frame, Int stride, const int32_t* offsets, __m256i across, __m256i down) {
    constexpr int64_t SKIP = Pixel * 0x0404040404040404;
    // The lower row is read from two bytes earlier, so that no read passes the frame's end.
    const __m256i top = pick(gather(frame, offsets + Pixel), 0x0502'0401'0300, 8);
    const __m256i bottom = pick(gather(frame + stride - 2, offsets + Pixel), 0x0704'0603'0502, 8);
    const __m256i weights = pick(across, 0x0200'0200'0200 + SKIP, 4);
    return _mm256_add_epi16(
        _mm256_mulhrs_epi16(_mm256_maddubs_epi16(top, weights), pick(down, 0x0100'0100'0100 + SKIP, 4)),
        _mm256_mulhrs_epi16(_mm256_maddubs_epi16(bottom, weights), pick(down, 0x0302'0302'0302 + SKIP, 4)));
}

// Rounds the sums of pixels 0, 1, 4, 5 and 2, 3, 6, 7 to bytes. Four more bytes are written past the 24.
inline void store_pixels(uint8_t* to, __m256i low, __m256i high, int16_t scale) {
    const __m256i factor = _mm256_set1_epi16(scale);
    const __m256i padded = _mm256_packus_epi16(_mm256_mulhrs_epi16(low, factor), _mm256_mulhrs_epi16(high, factor));
    const __m128i drop_fourth = _mm_setr_epi8(0, 1, 2, 4, 5, 6, 8, 9, 10, 12, 13, 14, 0, 0, 0, 0);
    const __m256i bytes = _mm256_shuffle_epi8(padded, _mm256_broadcastsi128_si256(drop_fourth));
    _mm_storeu_si128(reinterpret_cast<__m128i*>(to), _mm256_castsi256_si128(bytes));
    _mm_storeu_si128(reinterpret_cast<__m128i*>(to + 12), _mm256_extracti128_si256(bytes, 1));
}

// The sums of neighbouring pixels in 16 bytes at `from`, and in 16 more at four pairs further on.
inline __m256i add_pairs(const uint8_t* from, int64_t pattern) {
    const __m256i bytes =
        _mm256_loadu2_m128i(reinterpret_cast<const __m128i*>(from + 24), reinterpret_cast<const __m128i*>(from));
    return _mm256_maddubs_epi16(pick(bytes, pattern, 6), _mm256_set1_epi8(1));
}

// The finder mostly sees a frame at exactly half its size, where each pixel is the mean of 2x2.
bool halves(const Frame& frame, const Sampling& sampling, const Tensor& output) {
    const Sampling::Axis &x = sampling.x, &y = sampling.y;
    return x.across == 128 && x.down == 0 && x.first[0] == 32 && y.across == 0 && y.down == 128 && y.first[0] == 32 &&
           2 * round_up(output.width, 8) <= frame.width && 2 * output.height <= frame.height;
}

void halve(const Frame frame, const Tensor output) {
    const Int stride = 3 * frame.width;
    for (Int row = 0; row < output.height; ++row) {
        for (Int column = 0; column < output.width; column += 8) {
            const uint8_t *top = frame.data + 2 * row * stride + 6 * column, *bottom = top + stride;
            for (const uint8_t* from : {top, bottom}) __builtin_prefetch(from + 4 * stride);
            constexpr int64_t LOW = 0x0502'0401'0300, HIGH = 0x0906'0805'0704;
            store_pixels(output.at(row, column), _mm256_add_epi16(add_pairs(top, LOW), add_pairs(bottom, LOW)),
                         _mm256_add_epi16(add_pairs(top + 8, HIGH), add_pairs(bottom + 8, HIGH)), 32768 / 4);
        }
    }
}

}  // namespace

void crop_avx2(const Frame& frame, const Sampling& sampling, const Tensor& output) {
    if (halves(frame, sampling, output)) return halve(frame, output);
    constexpr Int SPAN = 64;  // pixels whose positions are worked out before any is read
    const Int samples = sampling.taps * sampling.taps, stride = 3 * frame.width;
    const Frame source = frame;
    const Sampling where = sampling;
    const auto mean = int16_t(4096 / samples);
    for (Int row = 0; row < output.height; ++row) {
        for (Int left = 0; left < output.width; left += SPAN) {
            const Int groups = round_up(std::min(SPAN, output.width - left), 8) / 8;
            __m256i across[SPAN / 8], down[SPAN / 8], sums[SPAN / 8][2];
            int32_t offsets[SPAN];
            for (Int i = 0; i < samples; ++i) {
                __m256 u = _mm256_setr_ps(0, 1, 2, 3, 4, 5, 6, 7) + float(left);
                const auto v = float(row);
                for (Int g = 0; g < groups; ++g, u += 8) {
                    const Pairs x =
                        pixels_round(where.x.across * u + where.x.down * v + where.x.first[i], source.width);
                    const Pairs y =
                        pixels_round(where.y.across * u + where.y.down * v + where.y.first[i], source.height);
                    const __m256i pixel =
                        _mm256_add_epi32(_mm256_madd_epi16(y.first, _mm256_set1_epi32(int(source.width))), x.first);
                    _mm256_storeu_si256(reinterpret_cast<__m256i*>(offsets + 8 * g),
                                        _mm256_add_epi32(pixel, _mm256_add_epi32(pixel, pixel)));
                    across[g] = x.weights;
                    down[g] = _mm256_slli_epi16(y.weights, 6);
                }
                for (Int g = 0; g < groups; ++g) {
                    const __m256i low = sample<0>(source.data, stride, offsets + 8 * g, across[g], down[g]);
                    const __m256i high = sample<2>(source.data, stride, offsets + 8 * g, across[g], down[g]);
                    sums[g][0] = i ? _mm256_add_epi16(sums[g][0], low) : low;
                    sums[g][1] = i ? _mm256_add_epi16(sums[g][1], high) : high;
                }
            }
            uint8_t* to = output.at(row, left);
            for (Int g = 0; g < groups; ++g) store_pixels(to + 24 * g, sums[g][0], sums[g][1], mean);
        }
    }
}
END_TARGET

}  // namespace sanlite
#endif
