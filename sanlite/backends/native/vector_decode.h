// The bicubic argmax, exactly and without the large map. It follows vector_layers.h.
//
// Between four cells' centres the upsampled surface is one Bezier patch, which lies below its highest control
// point. So only the few patches whose bound reaches the best pixel so far are upsampled. Patch (j, i) has
// the cells j - 2 to j + 1 and i - 2 to i + 1, with the edges repeated.

#ifdef SANLITE_GNU
template <class Vector>
INLINE Vector choose(SignedInts mask, Vector a, Vector b) {
    return mask ? a : b;
}
#endif

constexpr int32_t LANE_NUMBERS[16] = {0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15};

INLINE const float* cell(const Tensor& heatmaps, Int y, Int x) {
    return heatmaps.floats(std::clamp<Int>(y, 0, heatmaps.height - 1), std::clamp<Int>(x, 0, heatmaps.width - 1));
}

// The control points of the curve between the middle two of four cells. With a = -0.75, its slope at a cell
// is three quarters of the difference of that cell's neighbours.
INLINE void control_points(const float* const (&columns)[4], Int offset, Floats (&points)[4]) {
    Floats cells[4];
    UNROLLED for (Int k = 0; k < 4; ++k) cells[k] = load<Floats>(columns[k] + offset);
    points[0] = cells[1];
    points[1] = cells[1] + (cells[2] - cells[0]) * 0.25F;
    points[2] = cells[2] + (cells[1] - cells[3]) * 0.25F;
    points[3] = cells[2];
}

INLINE Floats max_of_four(const Floats (&values)[4]) {
    return max(max(values[0], values[1]), max(values[2], values[3]));
}

// Writes every patch's bound for the heatmaps from `channel` on, a lane each. Returns the highest patches.
SignedInts bound_patches(const Tensor& heatmaps, Int channel, Floats* bounds) {
    const Int height = heatmaps.height, width = heatmaps.width, stride = heatmaps.row / 4;
    Floats highest = Floats{} - INFINITY;
    SignedInts best{};
    for (Int i = 0; i <= width; ++i) {
        const float* columns[4];
        UNROLLED for (Int k = 0; k < 4; ++k) columns[k] = cell(heatmaps, 0, i - 2 + k) + channel;
        // The control points across three rows of cells. The middle row gives half of those of the patch above
        // it, and half of those of the patch below.
        Floats above[4], middle[4], below[4];
        control_points(columns, 0, middle);
        UNROLLED for (Int k = 0; k < 4; ++k) above[k] = middle[k];
        Floats upper_half = max_of_four(middle);
        for (Int j = 0; j <= height; ++j) {
            control_points(columns, std::min(j + 1, height - 1) * stride, below);
            const Floats level = max_of_four(middle);
            Floats up[4], down[4];
            UNROLLED for (Int k = 0; k < 4; ++k) {
                const Floats slope = (below[k] - above[k]) * 0.25F;
                up[k] = middle[k] - slope;
                down[k] = middle[k] + slope;
                above[k] = middle[k];
                middle[k] = below[k];
            }
            const Floats bound = max(upper_half, max(level, max_of_four(up)));
            upper_half = max(level, max_of_four(down));
            const auto patch = int32_t(j * (width + 1) + i);
            bounds[patch] = bound;
            best = choose(bound > highest, SignedInts{} + patch, best);
            highest = max(bound, highest);
        }
    }
    return best;
}

void upsample_patch(const Tensor& heatmaps, const Bicubic& bicubic, Int channel, Int patch, Peak& peak) {
    const Int factor = bicubic.factor, j = patch / (heatmaps.width + 1), i = patch % (heatmaps.width + 1);
    const Int top = (j - 1) * factor + factor / 2, left = (i - 1) * factor + factor / 2;
    const Int first_y = std::max<Int>(-top, 0), end_y = std::min(factor, heatmaps.height * factor - top);
    const Int first_x = std::max<Int>(-left, 0), end_x = std::min(factor, heatmaps.width * factor - left);
    const auto& w = bicubic.weights;
    float cells[4][4];
    UNROLLED for (Int k = 0; k < 16; ++k) cells[k / 4][k % 4] = cell(heatmaps, j - 2 + k / 4, i - 2 + k % 4)[channel];

    // Each lane keeps the best of its columns, and that pixel's place in the patch.
    Floats highest = Floats{} - INFINITY;
    SignedInts best{};
    for (Int x = first_x / LANES * LANES; x < end_x; x += LANES) {
        Floats rows[4], column_highest = Floats{} - INFINITY;
        UNROLLED for (Int r = 0; r < 4; ++r) {
            rows[r] = (cells[r][0] * load<Floats>(&w[0][x]) + cells[r][1] * load<Floats>(&w[1][x])) +
                      (cells[r][2] * load<Floats>(&w[2][x]) + cells[r][3] * load<Floats>(&w[3][x]));
        }
        const SignedInts xs = load<SignedInts>(LANE_NUMBERS) + int32_t(x);
        SignedInts places = xs + int32_t(first_y * MAX_FACTOR), column_best{};
        for (Int y = first_y; y < end_y; ++y, places = places + int32_t{MAX_FACTOR}) {
            const Floats values = (rows[0] * w[0][y] + rows[1] * w[1][y]) + (rows[2] * w[2][y] + rows[3] * w[3][y]);
            column_best = choose(values > column_highest, places, column_best);
            column_highest = max(values, column_highest);
        }
        column_highest = choose(xs < int32_t(first_x), Floats{} - INFINITY, column_highest);
        column_highest = choose(xs < int32_t(end_x), column_highest, Floats{} - INFINITY);
        const SignedInts earlier = choose(column_best < best, column_best, best);
        best = choose(column_highest > highest, column_best, choose(column_highest == highest, earlier, best));
        highest = max(column_highest, highest);
    }
    float value = peak.value;
    UNROLLED for (Int lane = 0; lane < LANES; ++lane) value = std::max(value, float{highest[lane]});
    for (uint32_t lanes = at_least(highest, Floats{} + value); lanes; lanes &= lanes - 1) {
        const Int place = best[lowest_bit(lanes)];
        const Peak found = {value, top + place / MAX_FACTOR, left + place % MAX_FACTOR};
        const bool earlier = found.row < peak.row || (found.row == peak.row && found.column < peak.column);
        if (value > peak.value || earlier) peak = found;
    }
}

void decode(const Tensor& heatmaps, const Bicubic& bicubic, uint8_t* scratch, Peak* peaks) {
    auto* bounds = reinterpret_cast<Floats*>(scratch);
    const Int patches = (heatmaps.height + 1) * (heatmaps.width + 1);
    for (Int channel = 0; channel < heatmaps.channels; channel += LANES) {
        const SignedInts highest = bound_patches(heatmaps, channel, bounds);
        float to_beat[LANES];
        std::fill_n(to_beat, LANES, INFINITY);
        for (Int lane = 0; lane < std::min(LANES, heatmaps.channels - channel); ++lane) {
            Peak& peak = peaks[channel + lane] = {-INFINITY, 0, 0};
            upsample_patch(heatmaps, bicubic, channel + lane, highest[lane], peak);
            to_beat[lane] = peak.value - 1e-5F * (1 + std::abs(peak.value));  // the bounds are rounded too
        }
        for (Int patch = 0; patch < patches; ++patch) {
            for (uint32_t lanes = at_least(bounds[patch], load<Floats>(to_beat)); lanes; lanes &= lanes - 1) {
                const Int lane = lowest_bit(lanes);
                if (patch != highest[lane])
                    upsample_patch(heatmaps, bicubic, channel + lane, patch, peaks[channel + lane]);
            }
        }
    }
}
