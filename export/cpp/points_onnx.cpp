// The landmarks of every face in a photo, with ONNX Runtime: points_onnx pipeline.int8.onnx PHOTO
#include <onnxruntime_cxx_api.h>

#include <cstdio>
#include <filesystem>
#include <opencv2/imgcodecs.hpp>
#include <stdexcept>
#include <string>

int main(int argc, char** argv) try {
    if (argc != 3) throw std::runtime_error("usage: points_onnx PIPELINE.onnx PHOTO");
    cv::Mat photo = cv::imread(argv[2]);
    if (photo.empty()) throw std::runtime_error(std::string("cannot read the photo ") + argv[2]);
    Ort::Env environment;
    Ort::Session session(environment, std::filesystem::path(argv[1]).c_str(), Ort::SessionOptions());

    const int64_t shape[] = {photo.rows, photo.cols, 3};
    auto memory = Ort::MemoryInfo::CreateCpu(OrtArenaAllocator, OrtMemTypeDefault);
    auto image = Ort::Value::CreateTensor<uint8_t>(memory, photo.data, photo.total() * 3, shape, 3);
    const char* inputs[] = {"image"};
    const char* outputs[] = {"points", "scores"};
    auto results = session.Run(Ort::RunOptions(), inputs, &image, 1, outputs, 2);

    auto sizes = results[1].GetTensorTypeAndShapeInfo().GetShape();  // faces, and points of a face
    const float* points = results[0].GetTensorData<float>();
    const float* scores = results[1].GetTensorData<float>();
    for (int i = 0, each = static_cast<int>(sizes[1]); i < sizes[0] * each; ++i)
        std::printf("%d %.2f %.2f %.3f\n", i / each, points[2 * i], points[2 * i + 1], scores[i]);
} catch (const std::exception& error) {
    std::fprintf(stderr, "%s\n", error.what());
    return 1;
}
