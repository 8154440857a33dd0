// The landmarks of the faces in a photo, with TensorRT: points_engine pipeline.engine PHOTO
#include <opencv2/imgcodecs.hpp>

#include "engine.h"

int main(int argc, char** argv) try {
    if (argc != 3) throw std::runtime_error("usage: points_engine pipeline.engine PHOTO");
    cv::Mat photo = cv::imread(argv[2]);
    check(!photo.empty(), std::string("read the photo ") + argv[2]);
    Engine engine(argv[1]);
    std::vector<cv::Point2f> points = engine.run(photo);
    const float* scores = engine.data<float>("scores");
    for (int i = 0; i < int(points.size()); ++i)
        std::printf("%d %.2f %.2f %.3f\n", i / engine.points_per_face(), points[i].x, points[i].y, scores[i]);
} catch (const std::exception& error) {
    std::fprintf(stderr, "%s\n", error.what());
    return 1;
}
