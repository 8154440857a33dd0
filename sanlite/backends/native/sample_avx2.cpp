// sample_reference.cpp, eight pixels at a time. All the x86-64 kernels use it.
//
// A pixel is four 16-bit channels, so eight take two vectors: `low` has pixels 0, 1, 4 and 5, and `high` the rest.
#include "sampling.h"

#ifdef SANLITE_X86
#include <immintrin.h>

namespace sanlite {
namespace {
BEGIN_TARGET("avx2")

struct Pairs {
    __m256i first;
    __m256i weights;  // the two pixels', in 16 bits each
};

inline Pairs pixels_round(__m256 at, Int length) {
    const __m256 inside = _mm256_min_ps(_mm256_max_ps(at, _mm256_set1_ps(-64)), _mm256_set1_ps(float(length * 64)));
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

// The shuffle that puts each channel of a pixel beside that of the next, for two such pairs that lie `apart`.
inline __m256i pairing(const Places& places, Int pixel, Int apart = 8) {
    int64_t first = 0;
    for (Int c = 0; c < 3; ++c) first |= int64_t(places[c] | (places[c] + pixel) << 8) << 16 * c;
    const int64_t second = first + apart * 0x0101'0101'0101;
    return _mm256_setr_epi64x(first, second, first, second);
}

inline __m256i load_halves(const uint8_t* low, const uint8_t* high) {
    return _mm256_loadu2_m128i(reinterpret_cast<const __m128i*>(high), reinterpret_cast<const __m128i*>(low));
}

// Stores the 12 bytes of each half that `order` picks. Four more are written past the 24.
inline void store_picked(uint8_t* to, __m256i bytes, __m128i order) {
    bytes = _mm256_shuffle_epi8(bytes, _mm256_broadcastsi128_si256(order));
    _mm_storeu_si128(reinterpret_cast<__m128i*>(to), _mm256_castsi256_si128(bytes));
    _mm_storeu_si128(reinterpret_cast<__m128i*>(to + 12), _mm256_extracti128_si256(bytes, 1));
}

inline void store_pixels(uint8_t* to, __m256i low, __m256i high) {
    store_picked(to, _mm256_packus_epi16(low, high), _mm_setr_epi8(0, 1, 2, 4, 5, 6, 8, 9, 10, 12, 13, 14, 0, 0, 0, 0));
}

// U and V are taken as signed, so that the nothing outside the frame is gray.
template <bool Signed>
inline __m256i weigh(__m256i bytes, __m256i order, __m256i weights) {
    if (!Signed) return _mm256_maddubs_epi16(_mm256_shuffle_epi8(bytes, order), weights);
    return _mm256_maddubs_epi16(weights, _mm256_shuffle_epi8(_mm256_xor_si256(bytes, _mm256_set1_epi8(-128)), order));
}

// Where one of the samples of each pixel in a row lies, along one axis of the plane.
inline __m256 positions(const Plane::Axis& axis, __m256 columns, float row, Int sample) {
    const __m256 across = _mm256_mul_ps(_mm256_set1_ps(axis.across), columns);
    return _mm256_add_ps(_mm256_add_ps(across, _mm256_set1_ps(axis.down * row)), _mm256_set1_ps(axis.first[sample]));
}

constexpr Int GROUPS = 8;  // of eight pixels, whose positions are worked out before any is read

// Adds a plane's samples to the `low` and `high` sums of each group of pixels from (`left`, `row`) on.
template <bool Signed>
void add_samples(const Plane& source, Int row, Int left, Int groups, __m256i (*sums)[2]) {
    // The lower row is read from a few bytes earlier, so that no read passes the plane's end.
    const Int early = 8 - source.span, width = source.width, height = source.height;
    const uint8_t *upper = source.data, *lower = upper + source.row - early;
    const __m256i upper_order = pairing(source.places, source.pixel);
    const __m256i lower_order = _mm256_add_epi8(upper_order, _mm256_set1_epi8(char(early)));
    const __m256i row_bytes = _mm256_set1_epi32(int(source.row)), pixel_bytes = _mm256_set1_epi32(int(source.pixel));
    __m256i across[GROUPS], down[GROUPS];
    int32_t offsets[8 * GROUPS];
    for (Int i = 0; i < source.taps * source.taps; ++i) {
        __m256 u = _mm256_add_ps(_mm256_setr_ps(0, 1, 2, 3, 4, 5, 6, 7), _mm256_set1_ps(float(left)));
        for (Int g = 0; g < groups; ++g, u = _mm256_add_ps(u, _mm256_set1_ps(8))) {
            const Pairs x = pixels_round(positions(source.x, u, float(row), i), width);
            const Pairs y = pixels_round(positions(source.y, u, float(row), i), height);
            _mm256_storeu_si256(
                reinterpret_cast<__m256i*>(offsets + 8 * g),
                _mm256_add_epi32(_mm256_mullo_epi32(y.first, row_bytes), _mm256_madd_epi16(x.first, pixel_bytes)));
            across[g] = x.weights;
            down[g] = _mm256_slli_epi16(y.weights, 6);
        }
        for (Int g = 0; g < groups; ++g) {
            UNROLLED for (Int half = 0; half < 2; ++half) {
                const int32_t* at = offsets + 8 * g + 2 * half;
                const int64_t skip = half * 0x0808'0808'0808'0808;
                const __m256i weights = pick(across[g], 0x0200'0200'0200 + skip, 4);
                const __m256i top = _mm256_mulhrs_epi16(weigh<Signed>(gather(upper, at), upper_order, weights),
                                                        pick(down[g], 0x0100'0100'0100 + skip, 4));
                const __m256i bottom = _mm256_mulhrs_epi16(weigh<Signed>(gather(lower, at), lower_order, weights),
                                                           pick(down[g], 0x0302'0302'0302 + skip, 4));
                sums[g][half] = _mm256_add_epi16(sums[g][half], _mm256_add_epi16(top, bottom));
            }
        }
    }
}

void interpolate(const Plane* planes, Int count, Int row, Int width, uint8_t* to) {
    int64_t means = 0, outsides = 0;  // 16 bits for each channel
    for (const Plane* plane = planes; plane < planes + count; ++plane) {
        for (Int c = 0; c < 3; ++c) {
            if (plane->places[c] == ABSENT) continue;
            means |= int64_t{4096 / int(plane->taps * plane->taps)} << 16 * c;
            outsides |= int64_t{plane->outside} << 16 * c;
        }
    }
    const __m256i mean = _mm256_set1_epi64x(means), outside = _mm256_set1_epi64x(outsides);
    for (Int left = 0; left < width; left += 8 * GROUPS) {
        const Int groups = std::min(GROUPS, round_up(width - left, 8) / 8);
        __m256i sums[GROUPS][2];
        UNROLLED for (Int i = 0; i < 2 * GROUPS; ++i) sums[i / 2][i % 2] = _mm256_setzero_si256();
        for (const Plane* plane = planes; plane < planes + count; ++plane)
            (plane->outside ? add_samples<true> : add_samples<false>)(*plane, row, left, groups, sums);
        for (Int g = 0; g < groups; ++g, to += 24) {
            store_pixels(to, _mm256_add_epi16(_mm256_mulhrs_epi16(sums[g][0], mean), outside),
                         _mm256_add_epi16(_mm256_mulhrs_epi16(sums[g][1], mean), outside));
        }
    }
}

template <Int Count>
void blend_rows(const RowPair* pairs, Int bytes, Int ahead, uint8_t* to) {
    const uint8_t *uppers[Count], *lowers[Count];
    __m256i weights[Count];
    UNROLLED for (Int i = 0; i < Count; ++i) {
        uppers[i] = pairs[i].upper;
        lowers[i] = pairs[i].lower;
        weights[i] = _mm256_set1_epi16(int16_t(pairs[i].weights[0] | pairs[i].weights[1] << 8));
    }
    for (Int done = 0; done < bytes; done += 32) {
        const Int x = std::min(done, bytes - 32);
        __m256i low = _mm256_set1_epi16(31), high = low;
        UNROLLED for (Int i = 0; i < Count; ++i) {
            if (ahead) PREFETCH((done & 32 ? lowers[i] : uppers[i]) + x + ahead);
            const __m256i upper = _mm256_loadu_si256(reinterpret_cast<const __m256i*>(uppers[i] + x));
            const __m256i lower = _mm256_loadu_si256(reinterpret_cast<const __m256i*>(lowers[i] + x));
            low = _mm256_add_epi16(low, _mm256_maddubs_epi16(_mm256_unpacklo_epi8(upper, lower), weights[i]));
            high = _mm256_add_epi16(high, _mm256_maddubs_epi16(_mm256_unpackhi_epi8(upper, lower), weights[i]));
        }
        _mm256_storeu_si256(reinterpret_cast<__m256i*>(to + x),
                            _mm256_packus_epi16(_mm256_srli_epi16(low, 6), _mm256_srli_epi16(high, 6)));
    }
}

void blend_rows(const RowPair* pairs, Int count, Int bytes, Int ahead, uint8_t* to) {
    if (bytes < 32) return SAMPLE_REFERENCE.blend_rows(pairs, count, bytes, ahead, to);
    if (count == 1) blend_rows<1>(pairs, bytes, ahead, to);
    if (count == 2) blend_rows<2>(pairs, bytes, ahead, to);
    if (count == 3) blend_rows<3>(pairs, bytes, ahead, to);
    if (count == 4) blend_rows<4>(pairs, bytes, ahead, to);
}

void blend_columns(const uint8_t* from, const std::vector<ColumnPairs>& pairs, Int width, uint8_t* to) {
    struct {
        __m256i order;
        const int32_t* offsets;
        const PairWeights* weights;
    } lists[3 * MAX_TAPS];
    auto* end = lists;
    for (const ColumnPairs& pair : pairs)
        *end++ = {pairing(pair.places, pair.pixel), pair.offsets.data(), pair.weights.data()};
    const __m256i low_weights =
        _mm256_setr_epi64x(0x0100'0100'0100, 0x0302'0302'0302, 0x0908'0908'0908, 0x0B0A'0B0A'0B0A);
    const __m256i high_weights = _mm256_add_epi8(low_weights, _mm256_set1_epi8(4));
    for (Int x = 0; x < width; x += 8, to += 24) {
        __m256i low = _mm256_set1_epi16(32), high = low;
        for (const auto* list = lists; list < end; ++list) {
            const __m256i weights =
                _mm256_broadcastsi128_si256(_mm_loadu_si128(reinterpret_cast<const __m128i*>(list->weights + x)));
            low = _mm256_add_epi16(low, weigh<false>(gather(from, list->offsets + x), list->order,
                                                     _mm256_shuffle_epi8(weights, low_weights)));
            high = _mm256_add_epi16(high, weigh<false>(gather(from, list->offsets + x + 2), list->order,
                                                       _mm256_shuffle_epi8(weights, high_weights)));
        }
        store_pixels(to, _mm256_srli_epi16(low, 6), _mm256_srli_epi16(high, 6));
    }
}

// The sums of neighbouring pixels in 16 bytes at `from`, and in 16 more at four pairs further on.
inline __m256i add_pairs(const uint8_t* from, __m256i order) {
    return weigh<false>(load_halves(from, from + 24), order, _mm256_set1_epi8(1));
}

void halve(const Plane& plane, Int row, Int width, uint8_t* to) {
    const Int stride = plane.row;
    const uint8_t* upper = plane.data + 2 * row * stride;
    // `high` is read from four bytes earlier, so that no read passes the row's end.
    const __m256i low_order = pairing(plane.places, 3, 6), high_order = _mm256_add_epi8(low_order, _mm256_set1_epi8(4));
    const __m256i quarter = _mm256_set1_epi16(32768 / 4);
    for (Int x = 0; x < width; x += 8, upper += 48, to += 24) {
        const uint8_t* lower = upper + stride;
        PREFETCH(upper + 4 * stride);
        PREFETCH(lower + 4 * stride);
        const __m256i low = _mm256_add_epi16(add_pairs(upper, low_order), add_pairs(lower, low_order));
        const __m256i high = _mm256_add_epi16(add_pairs(upper + 8, high_order), add_pairs(lower + 8, high_order));
        store_pixels(to, _mm256_mulhrs_epi16(low, quarter), _mm256_mulhrs_epi16(high, quarter));
    }
}

void convert(const uint8_t* from, const std::array<int32_t, 12>& matrix, Int width, uint8_t* to) {
    __m256i of_yu[3], of_v[3], offsets[3];
    UNROLLED for (Int c = 0; c < 3; ++c) {
        of_yu[c] = _mm256_unpacklo_epi16(_mm256_set1_epi16(int16_t(matrix[4 * c])),
                                         _mm256_set1_epi16(int16_t(matrix[4 * c + 1])));
        of_v[c] = _mm256_set1_epi16(int16_t(matrix[4 * c + 2]));
        offsets[c] = _mm256_set1_epi32(matrix[4 * c + 3]);
    }
    for (Int x = 0; x < width; x += 8, from += 24, to += 24) {
        const __m256i bytes = load_halves(from, from + 12);
        const __m256i yu = pick(bytes, int64_t(0x8004'8003'8001'8000), 6),
                      v = pick(bytes, int64_t(0x8080'8005'8080'8002), 6);
        __m256i channels[3];
        UNROLLED for (Int c = 0; c < 3; ++c) {
            const __m256i sum = _mm256_add_epi32(_mm256_madd_epi16(yu, of_yu[c]), _mm256_madd_epi16(v, of_v[c]));
            channels[c] = _mm256_srai_epi32(_mm256_add_epi32(sum, offsets[c]), MATRIX_BITS);
        }
        store_picked(to,
                     _mm256_packus_epi16(_mm256_packs_epi32(channels[0], channels[1]),
                                         _mm256_packs_epi32(channels[2], channels[2])),
                     _mm_setr_epi8(0, 4, 8, 1, 5, 9, 2, 6, 10, 3, 7, 11, 0, 0, 0, 0));
    }
}

END_TARGET
}  // namespace

const SampleKernels SAMPLE_AVX2 = {interpolate, blend_rows, blend_columns, halve, convert};

}  // namespace sanlite
#endif
