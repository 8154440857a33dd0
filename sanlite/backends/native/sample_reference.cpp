// The sampling kernels in plain C++. They define the results, and serve Arm and unusual strides.
#include "sampling.h"

namespace sanlite {
namespace {

// Two neighbouring pixels inside the plane, and their weights in 64ths. What lies outside has no weight.
struct Pair {
    Int first;
    std::array<int, 2> weights;
};

Pair pixels_round(float position, Int length) {
    const float inside = position > -64 ? std::min(position, float(length * 64)) : -64;  // NaN is outside
    const auto fixed = int(std::nearbyint(inside));
    const int first = std::clamp(fixed >> 6, 0, int(length) - 2), past = fixed - first * 64;
    return {first, {std::max(64 - std::abs(past), 0), std::max(64 - std::abs(past - 64), 0)}};
}

int multiply_high(int a, int b) { return (a * b + (1 << 14)) >> 15; }

uint8_t to_byte(int value) { return uint8_t(std::clamp(value, 0, 255)); }

void interpolate_pixel(const Plane& plane, float u, float v, uint8_t* to) {
    const Int samples = plane.taps * plane.taps;
    std::array<int, 3> sums{};  // in eighths of a level, so that 16 samples fit 16 bits
    for (Int i = 0; i < samples; ++i) {
        const Pair x = pixels_round(plane.x.across * u + plane.x.down * v + plane.x.first[i], plane.width);
        const Pair y = pixels_round(plane.y.across * u + plane.y.down * v + plane.y.first[i], plane.height);
        for (Int c = 0; c < 3; ++c) {
            for (Int j = 0; j < 2 && plane.places[c] != ABSENT; ++j) {
                const uint8_t* from = plane.data + (y.first + j) * plane.row + x.first * plane.pixel + plane.places[c];
                const int left = from[0] - plane.outside, right = from[plane.pixel] - plane.outside;
                sums[c] += multiply_high(left * x.weights[0] + right * x.weights[1], y.weights[j] * 64);
            }
        }
    }
    for (Int c = 0; c < 3; ++c) {
        if (plane.places[c] != ABSENT) to[c] = to_byte(multiply_high(sums[c], int(4096 / samples)) + plane.outside);
    }
}

void interpolate(const Plane* planes, Int count, Int row, Int width, uint8_t* to) {
    for (Int i = 0; i < count; ++i) {
        for (Int x = 0; x < width; ++x) interpolate_pixel(planes[i], float(x), float(row), to + 3 * x);
    }
}

template <Int Count>
void blend_rows(const RowPair* pairs, Int bytes, uint8_t* to) {
    std::array<RowPair, Count> rows;  // a copy that `to` cannot alias, so that the loop vectorises
    std::copy_n(pairs, Count, rows.begin());
    for (Int x = 0; x < bytes; ++x) {
        uint16_t sum = 31;  // halves go down here and up in `blend_columns`, so the picture gets no brighter
        for (const RowPair& pair : rows)
            sum = uint16_t(sum + pair.upper[x] * pair.weights[0] + pair.lower[x] * pair.weights[1]);
        to[x] = uint8_t(sum >> 6);
    }
}

void blend_rows(const RowPair* pairs, Int count, Int bytes, Int /*ahead*/, uint8_t* to) {
    if (count == 1) blend_rows<1>(pairs, bytes, to);
    if (count == 2) blend_rows<2>(pairs, bytes, to);
    if (count == 3) blend_rows<3>(pairs, bytes, to);
    if (count == 4) blend_rows<4>(pairs, bytes, to);
}

void blend_columns(const uint8_t* from, const std::vector<ColumnPairs>& pairs, Int width, uint8_t* to) {
    for (Int x = 0; x < width; ++x) {
        std::array<int, 3> sums = {32, 32, 32};
        for (const ColumnPairs& pair : pairs) {
            for (Int c = 0; c < 3; ++c) {
                if (pair.places[c] == ABSENT) continue;
                const uint8_t* left = from + pair.offsets[x] + pair.places[c];
                sums[c] += left[0] * pair.weights[x][0] + left[pair.pixel] * pair.weights[x][1];
            }
        }
        for (const int sum : sums) *to++ = uint8_t(sum >> 6);
    }
}

void halve(const Plane& plane, Int row, Int width, uint8_t* to) {
    const uint8_t *upper = plane.data + 2 * row * plane.row, *lower = upper + plane.row;
    const Places places = plane.places;
    for (Int x = 0; x < width; ++x, upper += 6, lower += 6) {
        for (const Int c : places) *to++ = uint8_t((upper[c] + upper[c + 3] + lower[c] + lower[c + 3] + 2) / 4);
    }
}

void convert(const uint8_t* from, const std::array<int32_t, 12>& matrix, Int width, uint8_t* to) {
    const std::array<int32_t, 12> m = matrix;
    for (Int x = 0; x < width; ++x, from += 3) {
        const int y = from[0], u = from[1], v = from[2];
        for (Int i = 0; i < 12; i += 4)
            *to++ = to_byte((m[i] * y + m[i + 1] * u + m[i + 2] * v + m[i + 3]) >> MATRIX_BITS);
    }
}

}  // namespace

const SampleKernels SAMPLE_REFERENCE = {interpolate, blend_rows, blend_columns, halve, convert};

}  // namespace sanlite
