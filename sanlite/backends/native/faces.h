// From a frame's pixels, through a network, to the finder's peaks or a face's points.
#pragma once

#include "network.h"
#include "sampling.h"

namespace sanlite {

// A crop of a frame, padded with zeros to the right and below.
struct View {
    Affine affine;
    Int width, height, padded_width, padded_height;
};

// A local maximum of the finder's logits, and the box there, in the view's pixels.
struct Box {
    Int column, row;
    double logit, x, y, width, height;
};

struct DecodeRule {
    Int size;  // of a crop
    Bicubic bicubic;
    float temperature;  // a score is sigmoid(peak / temperature), or with 0 the peak held to 0..1
};

void run_view(const Network& network, Workspace& workspace, const Frame& frame, const View& view,
              double* seconds = nullptr);

// After `run_view` of a finder.
std::vector<Box> find_peaks(const Network& finder, const Workspace& workspace, double floor);

// Writes one face's points, in the frame's pixels, and their scores. Returns its face logit.
float locate(const Network& network, Workspace& workspace, const Frame& frame, const Affine& affine,
             const DecodeRule& rule, float* points, float* scores);

}  // namespace sanlite
