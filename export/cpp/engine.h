// An engine of `sanlite build --frame`, with memory for each of its tensors.
#pragma once
#include <NvInferRuntime.h>
#include <cuda_runtime_api.h>

#include <algorithm>
#include <cstdio>
#include <fstream>
#include <iterator>
#include <map>
#include <memory>
#include <opencv2/imgproc.hpp>
#include <stdexcept>
#include <string>
#include <vector>

struct Logger : nvinfer1::ILogger {
    void log(Severity severity, const char* message) noexcept override {
        if (severity <= Severity::kWARNING) std::fprintf(stderr, "%s\n", message);
    }
};

inline void check(bool ok, const std::string& what) {
    if (!ok) throw std::runtime_error("cannot " + what);
}

inline void check(cudaError_t status) {
    if (status != cudaSuccess) throw std::runtime_error(cudaGetErrorString(status));
}

class Engine {
   public:
    explicit Engine(const std::string& path) {
        std::ifstream file(path, std::ios::binary);
        std::vector<char> plan(std::istreambuf_iterator<char>(file), {});
        check(!plan.empty(), "read " + path);
        static Logger logger;
        runtime.reset(nvinfer1::createInferRuntime(logger));
        check(runtime != nullptr, "start TensorRT");
        engine.reset(runtime->deserializeCudaEngine(plan.data(), plan.size()));
        check(engine != nullptr, "load the engine; build it with this TensorRT, on this GPU");
        context.reset(engine->createExecutionContext());
        check(context != nullptr, "create an execution context");
        check(shape("image").nbDims == 3, "find a BGR 'image'; give an engine of `sanlite build --frame`");
        for (int i = 0; i < engine->getNbIOTensors(); ++i) bind(engine->getIOTensorName(i));
    }

    nvinfer1::Dims shape(const char* name) const { return context->getTensorShape(name); }

    template <typename T>
    T* data(const std::string& name) const {
        check(memory.count(name), "find the tensor " + name);
        return static_cast<T*>(memory.at(name).get());
    }

    // Gives the points of all faces, one after another. `previous` is for follow.engine.
    std::vector<cv::Point2f> run(const cv::Mat& picture, const std::vector<cv::Point2f>& previous = {}) {
        // The engine takes one size of frame. A picture of another is scaled to fit, with black beside it.
        cv::Mat frame(int(shape("image").d[0]), int(shape("image").d[1]), CV_8UC3, data<uint8_t>("image"));
        float scale = std::min(1.f * frame.cols / picture.cols, 1.f * frame.rows / picture.rows);
        cv::Rect used(0, 0, std::max(cvRound(picture.cols * scale), 1), std::max(cvRound(picture.rows * scale), 1));
        frame.setTo(0);
        cv::resize(picture, frame(used), used.size(), 0, 0, scale < 1 ? cv::INTER_AREA : cv::INTER_LINEAR);
        float across = 1.f * used.width / picture.cols, down = 1.f * used.height / picture.rows;

        size_t most = shape("points").d[0] * points_per_face();
        for (size_t i = 0; i < most && !previous.empty(); ++i)  // a row of zeros holds no face
            data<cv::Point2f>("previous")[i] = i < previous.size() ? scaled(previous[i], across, down) : cv::Point2f();
        check(context->enqueueV3(cudaStreamPerThread), "run the engine");
        check(cudaStreamSynchronize(cudaStreamPerThread));
        std::vector<cv::Point2f> points;
        for (int i = 0; i < *data<int32_t>("count") * points_per_face(); ++i)
            points.push_back(scaled(data<cv::Point2f>("points")[i], 1 / across, 1 / down));
        return points;
    }

    int points_per_face() const { return int(shape("points").d[1]); }

   private:
    static cv::Point2f scaled(cv::Point2f point, float across, float down) {
        return {(point.x + 0.5f) * across - 0.5f, (point.y + 0.5f) * down - 0.5f};
    }

    // Page-locked host memory, which the GPU reads and writes in place.
    void bind(const std::string& name) {
        nvinfer1::Dims dims = shape(name.c_str());
        size_t bytes = name == "image" ? 1 : 4;
        for (int axis = 0; axis < dims.nbDims; ++axis) bytes *= dims.d[axis];
        void *host, *device;
        check(cudaHostAlloc(&host, bytes, cudaHostAllocMapped));
        memory[name].reset(host, cudaFreeHost);
        check(cudaHostGetDevicePointer(&device, host, 0));
        check(context->setTensorAddress(name.c_str(), device), "bind " + name);
    }

    std::map<std::string, std::shared_ptr<void>> memory;
    std::unique_ptr<nvinfer1::IRuntime> runtime;
    std::unique_ptr<nvinfer1::ICudaEngine> engine;
    std::unique_ptr<nvinfer1::IExecutionContext> context;
};
