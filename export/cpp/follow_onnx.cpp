// Faces through a video, with ONNX Runtime: follow_onnx pipeline.int8.onnx follow.int8.onnx VIDEO OUT.mp4
#include <onnxruntime_cxx_api.h>

#include "video.h"

// Runs either file. Only `follow` takes the `previous` points.
Points run(Ort::Session& session, const cv::Mat& frame, Points previous, int each) {
    auto memory = Ort::MemoryInfo::CreateCpu(OrtArenaAllocator, OrtMemTypeDefault);
    const int64_t image[] = {frame.rows, frame.cols, 3}, faces[] = {int64_t(previous.size()) / each, each, 2};
    Ort::Value values[] = {
        Ort::Value::CreateTensor<uint8_t>(memory, frame.data, frame.total() * 3, image, 3),
        Ort::Value::CreateTensor<float>(memory, reinterpret_cast<float*>(previous.data()), previous.size() * 2, faces,
                                        3),
    };
    const char *inputs[] = {"image", "previous"}, *outputs[] = {"points"};
    auto results = session.Run(Ort::RunOptions(), inputs, values, previous.empty() ? 1 : 2, outputs, 1);
    const auto* points = results[0].GetTensorData<cv::Point2f>();
    return Points(points, points + results[0].GetTensorTypeAndShapeInfo().GetElementCount() / 2);
}

int main(int argc, char** argv) try {
    if (argc != 5) throw std::runtime_error("usage: follow_onnx PIPELINE.onnx FOLLOW.onnx VIDEO OUT.mp4");
    Ort::Env environment;
    Ort::Session pipeline(environment, std::filesystem::path(argv[1]).c_str(), Ort::SessionOptions());
    Ort::Session follow(environment, std::filesystem::path(argv[2]).c_str(), Ort::SessionOptions());
    int each = int(pipeline.GetOutputTypeInfo(0).GetTensorTypeAndShapeInfo().GetShape().at(1));
    follow_video(
        argv[3], argv[4], each, [&](const cv::Mat& frame) { return run(pipeline, frame, {}, each); },
        [&](const cv::Mat& frame, const Points& previous) { return run(follow, frame, previous, each); });
} catch (const std::exception& error) {
    std::fprintf(stderr, "%s\n", error.what());
    return 1;
}
