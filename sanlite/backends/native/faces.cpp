#include "faces.h"

namespace sanlite {
namespace {

constexpr double FINDER_STRIDE = 8, FINDER_UNIT = 32;
constexpr float CERTAIN = 10;  // the face logit of a network without a face head

double sigmoid(double logit) { return 1 / (1 + std::exp(-logit)); }

// Several cells fire for one face, so its box is the probability-weighted mean of those round the maximum.
void add_if_peak(const Tensor& maps, Int row, Int column, double floor, std::vector<Box>& boxes) {
    const float* peak = maps.floats(row, column);
    const double peak_x = double(column) + peak[1], peak_y = double(row) + peak[2];
    const double reach = std::exp(double{peak[3]});  // a quarter of the face: further off is the next face's cell
    double total = 0, x = 0, y = 0, log_width = 0, log_height = 0;
    for (Int j = std::max<Int>(row - 1, 0); j < std::min(row + 2, maps.height); ++j) {
        for (Int i = std::max<Int>(column - 1, 0); i < std::min(column + 2, maps.width); ++i) {
            const float* cell = maps.floats(j, i);
            if (cell[0] > peak[0]) return;
            const double cell_x = double(i) + cell[1], cell_y = double(j) + cell[2];
            if (cell[0] <= floor || std::abs(cell_x - peak_x) + std::abs(cell_y - peak_y) >= reach) continue;
            const double weight = sigmoid(cell[0]);
            total += weight;
            x += weight * cell_x;
            y += weight * cell_y;
            log_width += weight * cell[3];
            log_height += weight * cell[4];
        }
    }
    const double centre = (FINDER_STRIDE - 1) / 2;
    boxes.push_back({column, row, peak[0], FINDER_STRIDE * x / total + centre, FINDER_STRIDE * y / total + centre,
                     FINDER_UNIT * std::exp(log_width / total), FINDER_UNIT * std::exp(log_height / total)});
}

}  // namespace

// PyTorch's weights, with a = -0.75.
Bicubic::Bicubic(Int upsampling) : factor(upsampling) {
    require(factor > 0 && factor <= MAX_FACTOR, "the decode's factor is out of range");
    const Int first = factor / 2;  // the first pixel from a cell's centre on
    for (Int pixel = 0; pixel < factor; ++pixel) {
        const double past = (double(first + pixel) + 0.5) / double(factor) - 0.5, before = 1 - past;
        weights[0][pixel] = float(-0.75 * past * before * before);
        weights[1][pixel] = float((1.25 * past - 2.25) * past * past + 1);
        weights[2][pixel] = float((1.25 * before - 2.25) * before * before + 1);
        weights[3][pixel] = float(-0.75 * before * past * past);
    }
}

void run_view(const Network& network, Workspace& workspace, const Frame& frame, const View& view, double* seconds) {
    require(view.width > 0 && view.width <= view.padded_width && view.height > 0 && view.height <= view.padded_height,
            "the view is empty, or larger than its padded size");
    const Tensor image = network.prepare(workspace, view.padded_height, view.padded_width);
    const double start = seconds_now();
    sample(network.kernels.sampling, frame, view.affine, {image.data, view.height, view.width, 3, 3, image.row});
    for (Int y = view.width < image.width ? 0 : view.height; y < image.height; ++y) {
        const Int filled = y < view.height ? view.width : 0;
        std::memset(image.at(y, filled), 0, 3 * (image.width - filled));
    }
    workspace.crop_seconds += seconds_now() - start;
    network.run(workspace, seconds);
}

std::vector<Box> find_peaks(const Network& finder, const Workspace& workspace, double floor) {
    const Tensor& maps = workspace.tensors[finder.outputs[0]];
    require(maps.channels == 5, "the network is not a finder");
    std::vector<Box> boxes;
    for (Int row = 0; row < maps.height; ++row) {
        for (Int column = 0; column < maps.width; ++column) {
            if (*maps.floats(row, column) > floor) add_if_peak(maps, row, column, floor, boxes);
        }
    }
    return boxes;
}

float locate(const Network& network, Workspace& workspace, const Frame& frame, const Affine& affine,
             const DecodeRule& rule, float* points, float* scores) {
    run_view(network, workspace, frame, {affine, rule.size, rule.size, rule.size, rule.size});
    const Tensor& heatmaps = workspace.tensors[network.outputs[0]];
    const double start = seconds_now();
    std::vector<Peak> peaks(heatmaps.channels);
    network.kernels.decode(heatmaps, rule.bicubic, workspace.scratch.data(), peaks.data());
    const float step = float(rule.size) / float(heatmaps.width * rule.bicubic.factor);
    for (const Peak& peak : peaks) {
        const float u = (float(peak.column) + 0.5F) * step - 0.5F, v = (float(peak.row) + 0.5F) * step - 0.5F;
        *points++ = affine[0] * u + affine[1] * v + affine[2];
        *points++ = affine[3] * u + affine[4] * v + affine[5];
        *scores++ =
            rule.temperature > 0 ? float(sigmoid(peak.value / rule.temperature)) : std::clamp(peak.value, 0.0F, 1.0F);
    }
    workspace.decode_seconds += seconds_now() - start;
    return network.outputs.size() > 1 ? *workspace.tensors[network.outputs[1]].floats(0, 0) : CERTAIN;
}

}  // namespace sanlite
