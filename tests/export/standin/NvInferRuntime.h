// The calls that engine.h makes, on ONNX Runtime: the "engine" is the graph that it would be built from.
#pragma once
#include <onnxruntime_cxx_api.h>

#include <algorithm>
#include <map>
#include <string>

namespace nvinfer1 {
struct Dims {
    int32_t nbDims;
    int64_t d[8];
};

struct ILogger {
    enum class Severity { kINTERNAL_ERROR, kERROR, kWARNING };
    virtual void log(Severity, const char*) noexcept = 0;
};

struct IExecutionContext {
    Ort::Session& session;
    std::map<std::string, Ort::TypeInfo> tensors;
    Ort::IoBinding binding{session};
    size_t bound = 0;

    explicit IExecutionContext(Ort::Session& opened) : session(opened) {
        Ort::AllocatorWithDefaultOptions names;
        for (size_t i = 0; i < session.GetInputCount(); ++i)
            tensors.emplace(session.GetInputNameAllocated(i, names).get(), session.GetInputTypeInfo(i));
        for (size_t i = 0; i < session.GetOutputCount(); ++i)
            tensors.emplace(session.GetOutputNameAllocated(i, names).get(), session.GetOutputTypeInfo(i));
    }
    Dims getTensorShape(const char* name) const {
        if (!tensors.count(name)) return {-1, {}};
        auto shape = tensors.at(name).GetTensorTypeAndShapeInfo().GetShape();
        Dims dims{static_cast<int32_t>(shape.size()), {}};
        std::copy(shape.begin(), shape.end(), dims.d);
        return dims;
    }
    bool setTensorAddress(const char* name, void* data) {
        auto info = tensors.at(name).GetTensorTypeAndShapeInfo();
        bool pixels = info.GetElementType() == ONNX_TENSOR_ELEMENT_DATA_TYPE_UINT8;
        auto memory = Ort::MemoryInfo::CreateCpu(OrtArenaAllocator, OrtMemTypeDefault);
        Dims dims = getTensorShape(name);
        size_t bytes = info.GetElementCount() * (pixels ? 1 : 4);
        auto value = Ort::Value::CreateTensor(memory, data, bytes, dims.d, dims.nbDims, info.GetElementType());
        bool input = pixels || std::string(name) == "previous";
        input ? binding.BindInput(name, value) : binding.BindOutput(name, value);
        return ++bound;
    }
    bool enqueueV3(void*) {
        if (bound < tensors.size()) return false;  // TensorRT needs an address for each
        session.Run(Ort::RunOptions(), binding);
        return true;
    }
};

struct ICudaEngine {
    Ort::Session session;
    IExecutionContext described{session};
    int32_t getNbIOTensors() const { return static_cast<int32_t>(described.tensors.size()); }
    const char* getIOTensorName(int32_t at) const { return std::next(described.tensors.begin(), at)->first.c_str(); }
    IExecutionContext* createExecutionContext() { return new IExecutionContext(session); }
};

struct IRuntime {
    Ort::Env environment;
    ICudaEngine* deserializeCudaEngine(const void* plan, size_t bytes) {
        return new ICudaEngine{Ort::Session(environment, plan, bytes, Ort::SessionOptions())};
    }
};

inline IRuntime* createInferRuntime(ILogger&) { return new IRuntime; }
}  // namespace nvinfer1
