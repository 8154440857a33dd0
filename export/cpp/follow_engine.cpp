// Faces through a video, with TensorRT: follow_engine pipeline.engine follow.engine VIDEO OUT.mp4
#include "engine.h"
#include "video.h"

int main(int argc, char** argv) try {
    if (argc != 5) throw std::runtime_error("usage: follow_engine pipeline.engine follow.engine VIDEO OUT.mp4");
    Engine pipeline(argv[1]), follow(argv[2]);
    follow_video(
        argv[3], argv[4], pipeline.points_per_face(), [&](const cv::Mat& frame) { return pipeline.run(frame); },
        [&](const cv::Mat& frame, const Points& previous) { return follow.run(frame, previous); });
} catch (const std::exception& error) {
    std::fprintf(stderr, "%s\n", error.what());
    return 1;
}
