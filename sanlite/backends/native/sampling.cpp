#include "sampling.h"

#include <tuple>

#include "layers.h"

namespace sanlite {
namespace {

constexpr Int MAX_FRAME_SIDE = 32767;
constexpr Int MAX_SPAN = 8;  // the vector kernels read two pixels at once

// A crop pixel that spans many of the frame's takes more samples, so that it does not alias.
void place_samples(Plane& plane, const Affine& affine, Int most_taps) {
    const auto [a, b, x, c, d, y] = affine;
    const double wanted = std::ceil(std::max(std::hypot(double{a}, c), std::hypot(double{b}, d)) / 2 - 0.001);
    const Int taps = plane.taps = wanted > 1 ? Int(std::min(wanted, double(most_taps))) : 1;
    plane.x = {a * 64, b * 64, {}};
    plane.y = {c * 64, d * 64, {}};
    for (Int j = 0; j < taps; ++j) {
        for (Int i = 0; i < taps; ++i) {
            const float u = (float(i) + 0.5F) / float(taps) - 0.5F, v = (float(j) + 0.5F) / float(taps) - 0.5F;
            plane.x.first[j * taps + i] = (a * u + b * v + x) * 64;
            plane.y.first[j * taps + i] = (c * u + d * v + y) * 64;
        }
    }
}

// Gives one axis of a channel a positive stride, and puts that row of the affine into the channel's pixels.
void straighten(const uint8_t*& data, Int& length, Int& stride, Int frame_length, float* affine) {
    require(length > 0 && frame_length <= MAX_FRAME_SIDE, "the frame is empty or too large");
    if (length != frame_length) {
        require(length == (frame_length + 1) / 2, "the frame's planes do not fit together");
        affine[2] -= 0.5F;
        for (Int i = 0; i < 3; ++i) affine[i] /= 2;
    }
    if (stride < 0) {
        data += (length - 1) * stride;
        stride = -stride;
        affine[2] -= float(length - 1);
        for (Int i = 0; i < 3; ++i) affine[i] = -affine[i];
    }
    if (length == 1) {  // a sample reads two
        length = 2;
        stride = 0;
    }
}

Plane plane_of(const Frame& frame, Int index, Affine affine, Int most_taps) {
    Plane plane{};
    static_cast<Channel&>(plane) = frame.channels[index];
    straighten(plane.data, plane.width, plane.pixel, frame.channels[0].width, affine.data());
    straighten(plane.data, plane.height, plane.row, frame.channels[0].height, affine.data() + 3);
    if (plane.row < plane.pixel) {
        std::swap(plane.row, plane.pixel);
        std::swap(plane.height, plane.width);
        std::rotate(affine.begin(), affine.begin() + 3, affine.end());
    }
    plane.places = {ABSENT, ABSENT, ABSENT};
    plane.places[index] = 0;
    plane.span = plane.pixel + 1;
    plane.outside = frame.to_bgr && index > 0 ? 128 : 0;
    place_samples(plane, affine, most_taps);
    return plane;
}

// Adds the frame's channel `index` to the plane of the one before, if their bytes are close enough.
bool join(Plane& plane, const Frame& frame, Int index) {
    const Channel &before = frame.channels[index - 1], &next = frame.channels[index];
    const Int place = plane.places[index - 1] + Int(uintptr_t(next.data) - uintptr_t(before.data));
    const Int earlier = std::max<Int>(-place, 0), span = std::max(plane.span, plane.pixel + place + 1) + earlier;
    const bool alike = std::tie(before.height, before.width, before.row, before.pixel) ==
                       std::tie(next.height, next.width, next.row, next.pixel);
    if (!alike || span > MAX_SPAN || (frame.to_bgr && index == 1)) return false;
    for (uint8_t& other : plane.places) other = other == ABSENT ? other : uint8_t(other + earlier);
    plane.places[index] = uint8_t(place + earlier);
    plane.data -= earlier;
    plane.span = span;
    return true;
}

// The vector kernels have 32-bit offsets, and their reads of eight bytes must stay between a plane's ends.
bool suits_vectors(const Plane& plane) {
    return plane.span <= MAX_SPAN && plane.row >= MAX_SPAN && plane.row <= INT32_MAX / (plane.height + plane.width);
}

// Converts a row of the crop to BGR if need be, and stores it as a row of the output, or as a column.
class RowWriter {
   public:
    RowWriter(const SampleKernels& kernels, const Frame& frame, const Tensor& output)
        : kernels_(kernels), output_(output), rows_(2 * (3 * output.width + ROW_SLACK)), converts_(frame.to_bgr) {
        for (size_t i = 0; frame.to_bgr && i < matrix_.size(); ++i) {
            const bool offset = i % 4 == 3;
            const float value = (*frame.to_bgr)[i];
            require(std::abs(value) < (offset ? 4096 : 3.9F), "the frame's matrix is out of range");
            matrix_[i] = int32_t(std::lround((offset ? value + 0.5F : value) * (1 << MATRIX_BITS)));
        }
    }

    uint8_t* row() { return rows_.data(); }

    void write(Int y) {
        uint8_t *from = row(), *to = output_.at(y, 0);
        if (converts_) {
            from += rows_.size() / 2;
            kernels_.convert(row(), matrix_, output_.width, from);
        }
        if (output_.pixel == 3) {
            std::memcpy(to, from, 3 * output_.width);
        } else {
            for (Int x = 0; x < output_.width; ++x) std::memcpy(to + x * output_.pixel, from + 3 * x, 3);
        }
    }

   private:
    const SampleKernels& kernels_;
    Tensor output_;
    std::vector<uint8_t> rows_;
    bool converts_;
    std::array<int32_t, 12> matrix_{};
};

// The samples along one axis of a plane, for a crop whose own axes run along the plane's.
struct Ruler {
    Ruler(const Plane& plane, bool vertical) : taps(plane.taps), length(vertical ? plane.height : plane.width) {
        const Plane::Axis& axis = vertical ? plane.y : plane.x;
        step = double{axis.across + axis.down} / 64;  // one of them is 0
        first = double{axis.first[0]} / 64;
    }

    double position(Int index, Int tap) const { return first + step * (double(index) + double(tap) / double(taps)); }

    bool stays_inside(Int count) const {
        const auto inside = [&](double at) { return at > -0.01 && at < double(length) - 0.99; };
        return inside(first) && inside(position(count - 1, taps - 1));
    }

    // The first of the two pixels round a sample, and their weights.
    Int pair(Int index, Int tap, PairWeights& weights) const {
        const double at = std::clamp(position(index, tap), 0.0, double(length - 1));
        const Int pixel = std::min(Int(at), length - 2), share = taps == 3 ? 21 + tap % 2 : 64 / taps;
        weights[1] = uint8_t(uint32_t((at - double(pixel)) * double(2 * share) + 1) / 2);
        weights[0] = uint8_t(share - weights[1]);
        return pixel;
    }

    Int taps, length;
    double step, first;
};

// A crop that runs along the frame's axes and lies inside it, like most of the finder's views, is made in two
// steps. Whole rows are blended as plain bytes, which reads the frame in order, and then that one row's pixels.
void resize(const SampleKernels& kernels, const Plane* planes, Int count, const Tensor& output, RowWriter writer) {
    struct Part {
        Int left, bytes, start;  // of what is read of each row, and where its blend goes
    } parts[3] = {};
    std::vector<ColumnPairs> columns;
    Int total = 0;
    for (Int i = 0; i < count; ++i) {
        const Plane& plane = planes[i];
        const Ruler across(plane, false);
        PairWeights unused{};
        const Int from = across.pair(0, 0, unused), to = across.pair(output.width - 1, plane.taps - 1, unused);
        parts[i] = {std::min(from, to) * plane.pixel, std::abs(to - from) * plane.pixel + plane.span, total};
        for (Int tap = 0; tap < plane.taps; ++tap) {
            const auto padded = size_t(round_up(output.width, 8));
            ColumnPairs pairs = {plane.places, plane.pixel, std::vector<int32_t>(padded),
                                 std::vector<PairWeights>(padded)};
            for (Int x = 0; x < output.width; ++x)
                pairs.offsets[x] = int32_t(across.pair(x, tap, pairs.weights[x]) * plane.pixel - parts[i].left + total);
            columns.push_back(std::move(pairs));
        }
        total += parts[i].bytes;
    }
    std::vector<uint8_t> blended(total + ROW_SLACK);
    for (Int y = 0; y < output.height; ++y) {
        for (Int i = 0; i < count; ++i) {
            const Plane& plane = planes[i];
            const Ruler down(plane, true);
            std::array<RowPair, MAX_TAPS> rows{};
            for (Int tap = 0; tap < plane.taps; ++tap) {
                rows[tap].upper = plane.data + down.pair(y, tap, rows[tap].weights) * plane.row + parts[i].left;
                rows[tap].lower = rows[tap].upper + plane.row;
            }
            const Int ahead = Int(down.step) * plane.row;
            kernels.blend_rows(rows.data(), plane.taps, parts[i].bytes, ahead, &blended[parts[i].start]);
        }
        kernels.blend_columns(blended.data(), columns, output.width, writer.row());
        writer.write(y);
    }
}

// Whether the plane has whole pixels of three bytes, and the crop takes `side` x `side` of them from its corner on.
bool takes_blocks(const Plane& plane, Int side, Int width) {
    const auto step = float(64 * side), first = float(32 * (side - 1));
    return plane.pixel == 3 && plane.span == 6 &&
           *std::max_element(plane.places.begin(), plane.places.end()) != ABSENT && plane.x.across == step &&
           plane.y.down == step && plane.x.first[0] == first && plane.y.first[0] == first &&
           side * width <= plane.width;
}

}  // namespace

void sample(const SampleKernels& kernels, const Frame& frame, const Affine& affine, const Tensor& output,
            Int most_taps) {
    require(output.height > 0 && output.width > 0, "the crop is empty");
    std::array<Plane, 3> planes{};
    Int count = 0;
    for (Int index = 0; index < 3; ++index) {
        if (!count || !join(planes[count - 1], frame, index))
            planes[count++] = plane_of(frame, index, affine, most_taps);
    }
    const auto every_plane = [&](auto test) { return std::all_of(planes.begin(), planes.begin() + count, test); };
    const bool usual = every_plane(suits_vectors);
    const bool upright = every_plane([](const Plane& plane) { return plane.x.down == 0 && plane.y.across == 0; });
    const bool turned = every_plane([](const Plane& plane) { return plane.x.across == 0 && plane.y.down == 0; });
    const Tensor along = upright ? output : Tensor{output.data, output.width, output.height, 3, output.row, 3};
    const Plane& first = planes[0];
    const bool aligned = usual && (upright || turned) && most_taps == MAX_TAPS &&
                         Ruler(first, false).stays_inside(along.width) && Ruler(first, true).stays_inside(along.height);

    // The finder mostly sees a frame at exactly half its size, or a first view as it is.
    const bool halves = aligned && takes_blocks(first, 2, round_up(output.width, 8));
    const bool copies = aligned && takes_blocks(first, 1, output.width) && first.places == Places{0, 1, 2};
    if (aligned && !halves && !copies)
        return resize(kernels, planes.data(), count, along, RowWriter(kernels, frame, along));
    RowWriter writer(kernels, frame, output);
    for (Int y = 0; y < output.height; ++y) {
        if (halves) {
            kernels.halve(first, y, output.width, writer.row());
        } else if (copies) {
            std::memcpy(writer.row(), first.data + y * first.row, 3 * output.width);
        } else {
            (usual ? kernels : SAMPLE_REFERENCE).interpolate(planes.data(), count, y, output.width, writer.row());
        }
        writer.write(y);
    }
}

}  // namespace sanlite
