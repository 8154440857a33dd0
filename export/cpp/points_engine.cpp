// The landmarks of the faces in a photo, with TensorRT: points_engine pipeline.engine PHOTO
#include <NvInferRuntime.h>
#include <cuda_runtime_api.h>

#include <algorithm>
#include <cstdio>
#include <fstream>
#include <iterator>
#include <memory>
#include <opencv2/imgcodecs.hpp>
#include <opencv2/imgproc.hpp>
#include <stdexcept>
#include <string>
#include <vector>

struct Logger : nvinfer1::ILogger {
    void log(Severity severity, const char* message) noexcept override {
        if (severity <= Severity::kWARNING) std::fprintf(stderr, "%s\n", message);
    }
};

void check(bool ok, const std::string& what) {
    if (!ok) throw std::runtime_error("cannot " + what);
}

void check(cudaError_t status) {
    if (status != cudaSuccess) throw std::runtime_error(cudaGetErrorString(status));
}

// Page-locked host memory, which the GPU reads and writes in place.
template <typename T>
std::shared_ptr<T> bind_tensor(nvinfer1::IExecutionContext& context, const char* name) {
    nvinfer1::Dims shape = context.getTensorShape(name);
    size_t bytes = sizeof(T);
    for (int axis = 0; axis < shape.nbDims; ++axis) bytes *= shape.d[axis];
    void *host, *device;
    check(cudaHostAlloc(&host, bytes, cudaHostAllocMapped));
    std::shared_ptr<T> memory(static_cast<T*>(host), cudaFreeHost);
    check(cudaHostGetDevicePointer(&device, host, 0));
    check(context.setTensorAddress(name, device), std::string("bind ") + name);
    return memory;
}

int main(int argc, char** argv) try {
    if (argc != 3) throw std::runtime_error("usage: points_engine pipeline.engine PHOTO");
    cv::Mat photo = cv::imread(argv[2]);
    check(!photo.empty(), std::string("read the photo ") + argv[2]);
    std::ifstream file(argv[1], std::ios::binary);
    std::vector<char> plan(std::istreambuf_iterator<char>(file), {});
    check(!plan.empty(), std::string("read ") + argv[1]);

    static Logger logger;
    std::unique_ptr<nvinfer1::IRuntime> runtime(nvinfer1::createInferRuntime(logger));
    check(runtime != nullptr, "start TensorRT");
    std::unique_ptr<nvinfer1::ICudaEngine> engine(runtime->deserializeCudaEngine(plan.data(), plan.size()));
    check(engine != nullptr, "load the engine; build it with this TensorRT, on this GPU");
    std::unique_ptr<nvinfer1::IExecutionContext> context(engine->createExecutionContext());
    check(context != nullptr, "create an execution context");

    nvinfer1::Dims shape = context->getTensorShape("image");
    check(shape.nbDims == 3, "find the input 'image'; give the pipeline.engine of `sanlite build --frame`");
    auto image = bind_tensor<uint8_t>(*context, "image");
    auto points = bind_tensor<float>(*context, "points");
    auto scores = bind_tensor<float>(*context, "scores");
    auto boxes = bind_tensor<float>(*context, "boxes");
    auto confidence = bind_tensor<float>(*context, "confidence");
    auto count = bind_tensor<int32_t>(*context, "count");

    // The engine takes one size of frame. A photo of another is scaled to fit, with black beside it.
    cv::Mat frame(static_cast<int>(shape.d[0]), static_cast<int>(shape.d[1]), CV_8UC3, image.get());
    double scale = std::min(1.0 * frame.cols / photo.cols, 1.0 * frame.rows / photo.rows);
    cv::Rect used(0, 0, std::max(cvRound(photo.cols * scale), 1), std::max(cvRound(photo.rows * scale), 1));
    frame.setTo(0);
    cv::resize(photo, frame(used), used.size(), 0, 0, scale < 1 ? cv::INTER_AREA : cv::INTER_LINEAR);

    check(context->enqueueV3(cudaStreamPerThread), "run the engine");
    check(cudaStreamSynchronize(cudaStreamPerThread));
    for (int i = 0, each = static_cast<int>(context->getTensorShape("scores").d[1]); i < *count * each; ++i) {
        double x = (points.get()[2 * i] + 0.5) * photo.cols / used.width - 0.5;
        double y = (points.get()[2 * i + 1] + 0.5) * photo.rows / used.height - 0.5;
        std::printf("%d %.2f %.2f %.3f\n", i / each, x, y, scores.get()[i]);
    }
} catch (const std::exception& error) {
    std::fprintf(stderr, "%s\n", error.what());
    return 1;
}
