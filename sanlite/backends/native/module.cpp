// The Python module `_core`: checks arguments, releases the GIL, and spreads the work over threads.
#define PY_SSIZE_T_CLEAN
#include <Python.h>

#include <atomic>
#include <deque>
#include <exception>
#include <iterator>
#include <string>
#include <system_error>
#include <thread>

#include "faces.h"

namespace sanlite {
namespace {

constexpr const char* CAPSULE = "sanlite.Network";

struct PythonError {};  // Python's exception is set already

template <class Result>
Result checked(Result result) {
    if (!result) throw PythonError();
    return result;
}

struct Release {
    void operator()(PyObject* object) const { Py_DECREF(object); }
};
using Object = std::unique_ptr<PyObject, Release>;

void append(const Object& list, PyObject* item) {
    checked(PyList_Append(list.get(), Object(checked(item)).get()) == 0);
}

// An array, held for as long as this lives.
class Array {
   public:
    Array(PyObject* object, int flags = PyBUF_C_CONTIGUOUS) { checked(PyObject_GetBuffer(object, &view_, flags) == 0); }
    Array(const Array&) = delete;
    Array& operator=(const Array&) = delete;
    ~Array() { PyBuffer_Release(&view_); }

    template <class Item>
    std::vector<Item> copy() const {
        std::vector<Item> items(view_.len / sizeof(Item));
        if (!items.empty()) std::memcpy(items.data(), view_.buf, items.size() * sizeof(Item));
        return items;
    }
    float* floats(Int count) const {
        require(view_.itemsize == 4 && view_.len == 4 * count, "an array has the wrong size or type");
        return static_cast<float*>(view_.buf);
    }
    Affine affine(Int index, Int count) const {
        Affine affine;
        std::memcpy(affine.data(), floats(6 * count) + 6 * index, sizeof affine);
        return affine;
    }
    Channel channel(int dimensions, Int index = 0) const {
        require(view_.ndim == dimensions && view_.itemsize == 1 && (dimensions == 2 || view_.shape[2] == 3),
                "a frame is not uint8 (H, W, 3), or its planes not (H, W)");
        const uint8_t* data = static_cast<const uint8_t*>(view_.buf) + (index ? index * view_.strides[2] : 0);
        return {data, view_.shape[0], view_.shape[1], view_.strides[0], view_.strides[1]};
    }
    Tensor image() const {
        const Channel blue = channel(3);
        return {static_cast<uint8_t*>(view_.buf), blue.height, blue.width, 3, 3, 3 * blue.width};
    }

   private:
    Py_buffer view_{};
};

constexpr int WRITABLE = PyBUF_C_CONTIGUOUS | PyBUF_WRITABLE;

// A BGR array or a `YuvFrame`, whose memory is held for as long as this lives.
class HeldFrame : public Frame {
   public:
    explicit HeldFrame(PyObject* object) : Frame() {
        if (!PyTuple_Check(object)) {
            const Array& array = arrays_[0].emplace(object, PyBUF_STRIDES);
            for (Int i = 0; i < 3; ++i) channels[i] = array.channel(3, i);
            return;
        }
        require(PyTuple_GET_SIZE(object) == 4, "a YUV frame is not three planes and a matrix");
        for (Int i = 0; i < 3; ++i)
            channels[i] = arrays_[i].emplace(PyTuple_GET_ITEM(object, i), PyBUF_STRIDES).channel(2);
        std::memcpy(to_bgr.emplace().data(), Array(PyTuple_GET_ITEM(object, 3)).floats(12), sizeof *to_bgr);
    }

   private:
    std::array<std::optional<Array>, 3> arrays_;
};

struct Model {
    Network network;
    std::vector<Workspace> idle;  // touched only under the GIL, so a fork never finds it half changed
};

Model& model_of(PyObject* capsule) { return *checked(static_cast<Model*>(PyCapsule_GetPointer(capsule, CAPSULE))); }

View view_of(PyObject* tuple) {
    PyObject *affine = nullptr, *unused = nullptr;
    View view{};
    checked(PyArg_ParseTuple(tuple, "Onnnn|O", &affine, &view.width, &view.height, &view.padded_width,
                             &view.padded_height, &unused));
    view.affine = Array(affine).affine(0, 1);
    return view;
}

// Calls `work(workspace, index)` for each index, without the GIL. Threads last for one call: starting one
// costs a tenth of the smallest job, and a pool would not survive a fork.
template <class Work>
void for_each(Model& model, Int count, Int threads, const Work& work) {
    std::vector<Workspace> workspaces(std::clamp<Int>(threads, 1, std::max<Int>(count, 1)));
    for (size_t i = 0; i < workspaces.size() && !model.idle.empty(); ++i) {
        workspaces[i] = std::move(model.idle.back());
        model.idle.pop_back();
    }
    std::vector<std::exception_ptr> errors(workspaces.size());
    std::atomic<Int> next{0};
    const auto take_jobs = [&](size_t worker) {
        try {
            for (Int index = next++; index < count; index = next++) work(workspaces[worker], index);
        } catch (...) {
            errors[worker] = std::current_exception();
        }
    };
    std::vector<std::thread> helpers;
    PyThreadState* state = PyEval_SaveThread();
    try {
        for (size_t worker = 1; worker < workspaces.size(); ++worker) helpers.emplace_back(take_jobs, worker);
    } catch (const std::exception&) {  // NOLINT(bugprone-empty-catch): the threads that did start do the work
    }
    take_jobs(0);
    for (std::thread& helper : helpers) helper.join();
    PyEval_RestoreThread(state);
    std::move(workspaces.rbegin(), workspaces.rend(), std::back_inserter(model.idle));
    for (const std::exception_ptr& error : errors) {
        if (error) std::rethrow_exception(error);
    }
}

PyObject* instruction_sets(PyObject* /*arguments*/) {
    Object names(checked(PyList_New(0)));
    for (const Kernels* kernels : compiled_kernels()) {
        if (kernels->supported()) append(names, PyUnicode_FromString(kernels->name));
    }
    return names.release();
}

PyObject* open_network(PyObject* arguments) {
    PyObject *layers = nullptr, *weights = nullptr, *biases = nullptr, *scales = nullptr;
    const char* name = nullptr;
    Int pixels = 0;
    checked(PyArg_ParseTuple(arguments, "OOOOsn", &layers, &weights, &biases, &scales, &name, &pixels));
    const std::vector<const Kernels*> all = compiled_kernels();
    const auto kernels =
        std::find_if(all.begin(), all.end(), [&](const Kernels* one) { return std::string(name) == one->name; });
    require(kernels != all.end() && (*kernels)->supported(), "this CPU lacks that instruction set");
    const LayerList list = {Array(layers).copy<Layer>(), Array(weights).copy<int8_t>(), Array(biases).copy<int32_t>(),
                            Array(scales).copy<float>()};
    auto model = std::make_unique<Model>(Model{Network(list, **kernels, pixels), {}});

    const Object shapes(checked(PyList_New(0)));
    for (const Shape& shape : model->network.shapes)
        append(shapes, Py_BuildValue("nn", shape.channels, shape.reduction));
    const Object capsule(checked(PyCapsule_New(model.get(), CAPSULE, [](PyObject* self) { delete &model_of(self); })));
    model.release();  // NOLINT(bugprone-unused-return-value): the capsule owns it now
    return PyTuple_Pack(2, capsule.get(), shapes.get());
}

PyObject* run(PyObject* arguments) {
    PyObject *capsule = nullptr, *pixels = nullptr, *tuple = nullptr;
    checked(PyArg_ParseTuple(arguments, "OOO!", &capsule, &pixels, &PyTuple_Type, &tuple));
    Model& model = model_of(capsule);
    const Network& network = model.network;
    const HeldFrame frame(pixels);
    const View view = view_of(tuple);
    std::vector<double> seconds(network.shapes.size() - 1);
    std::vector<std::vector<float>> values(network.outputs.size());
    for_each(model, 1, 1, [&](Workspace& workspace, Int /*index*/) {
        run_view(network, workspace, frame, view, seconds.data());
        for (size_t i = 0; i < values.size(); ++i) {
            const Tensor& tensor = workspace.tensors[network.outputs[i]];
            for (Int cell = 0; cell < tensor.height * tensor.width; ++cell) {
                const float* first = tensor.floats(cell / tensor.width, cell % tensor.width);
                values[i].insert(values[i].end(), first, first + tensor.channels);
            }
        }
    });
    const Object outputs(checked(PyList_New(0)));
    for (const std::vector<float>& output : values) {
        append(outputs,
               PyByteArray_FromStringAndSize(reinterpret_cast<const char*>(output.data()), Int(4 * output.size())));
    }
    return Py_BuildValue("Oy#", outputs.get(), reinterpret_cast<const char*>(seconds.data()), Int(8 * seconds.size()));
}

PyObject* crop(PyObject* arguments) {
    PyObject *capsule = nullptr, *pixels = nullptr, *transform = nullptr, *result = nullptr;
    int rough = 0;
    checked(PyArg_ParseTuple(arguments, "OOOpO", &capsule, &pixels, &transform, &rough, &result));
    Model& model = model_of(capsule);
    const HeldFrame frame(pixels);
    const Affine affine = Array(transform).affine(0, 1);
    const Array output(result, WRITABLE);
    const SampleKernels& kernels = model.network.kernels.sampling;
    if (rough) {  // over in less time than it may take to get the GIL back
        sample(kernels, frame, affine, output.image(), 1);
        Py_RETURN_NONE;
    }
    for_each(model, 1, 1, [&](Workspace& workspace, Int /*index*/) {
        const double start = seconds_now();
        sample(kernels, frame, affine, output.image());
        workspace.crop_seconds += seconds_now() - start;
    });
    Py_RETURN_NONE;
}

PyObject* peaks(PyObject* arguments) {
    PyObject *capsule = nullptr, *pixels = nullptr, *tuples = nullptr;
    double floor = 0;
    Int threads = 0;
    checked(PyArg_ParseTuple(arguments, "OOO!dn", &capsule, &pixels, &PyTuple_Type, &tuples, &floor, &threads));
    Model& model = model_of(capsule);
    const HeldFrame frame(pixels);
    std::vector<View> views(PyTuple_GET_SIZE(tuples));
    for (size_t i = 0; i < views.size(); ++i) views[i] = view_of(PyTuple_GET_ITEM(tuples, i));
    std::vector<std::vector<Box>> found(views.size());
    for_each(model, Int(views.size()), threads, [&](Workspace& workspace, Int index) {
        run_view(model.network, workspace, frame, views[index]);
        found[index] = find_peaks(model.network, workspace, floor);
    });
    Object lists(checked(PyList_New(0)));
    for (const std::vector<Box>& boxes : found) {
        Object list(checked(PyList_New(0)));
        for (const Box& box : boxes)
            append(list, Py_BuildValue("nnddddd", box.column, box.row, box.logit, box.x, box.y, box.width, box.height));
        append(lists, list.release());
    }
    return lists.release();
}

PyObject* locate_faces(PyObject* arguments) {
    PyObject *capsule = nullptr, *list = nullptr, *transforms = nullptr, *points = nullptr, *scores = nullptr,
             *logits = nullptr;
    Int size = 0, factor = 0, threads = 0;
    float temperature = 0;
    checked(PyArg_ParseTuple(arguments, "OO!O(nnf)nOOO", &capsule, &PyTuple_Type, &list, &transforms, &size, &factor,
                             &temperature, &threads, &points, &scores, &logits));
    Model& model = model_of(capsule);
    const Int count = PyTuple_GET_SIZE(list), landmarks = model.network.shapes[model.network.outputs[0]].channels;
    const DecodeRule rule = {size, Bicubic(factor), temperature};
    std::deque<HeldFrame> frames;
    for (Int i = 0; i < count; ++i) frames.emplace_back(PyTuple_GET_ITEM(list, i));
    const Array affines(transforms), to_points(points, WRITABLE), to_scores(scores, WRITABLE),
        to_logits(logits, WRITABLE);
    for_each(model, count, threads, [&](Workspace& workspace, Int i) {
        to_logits.floats(count)[i] = locate(model.network, workspace, frames[i], affines.affine(i, count), rule,
                                            to_points.floats(count * landmarks * 2) + i * landmarks * 2,
                                            to_scores.floats(count * landmarks) + i * landmarks);
    });
    Py_RETURN_NONE;
}

PyObject* seconds_spent(PyObject* arguments) {
    PyObject* capsule = nullptr;
    checked(PyArg_ParseTuple(arguments, "O", &capsule));
    const std::vector<Workspace>& idle = model_of(capsule).idle;
    require(!idle.empty(), "the network is running");
    return Py_BuildValue("dd", idle.back().crop_seconds, idle.back().decode_seconds);
}

template <PyObject* (*Function)(PyObject*)>
PyObject* with_python_errors(PyObject* /*module*/, PyObject* arguments) {
    try {
        return Function(arguments);
    } catch (const PythonError&) {
        return nullptr;
    } catch (const std::bad_alloc&) {
        return PyErr_NoMemory();
    } catch (const std::exception& error) {
        PyErr_SetString(PyExc_ValueError, error.what());
        return nullptr;
    }
}

// _core.pyi describes these.
PyMethodDef methods[] = {{"instruction_sets", with_python_errors<instruction_sets>, METH_NOARGS, nullptr},
                         {"open_network", with_python_errors<open_network>, METH_VARARGS, nullptr},
                         {"run", with_python_errors<run>, METH_VARARGS, nullptr},
                         {"crop", with_python_errors<crop>, METH_VARARGS, nullptr},
                         {"peaks", with_python_errors<peaks>, METH_VARARGS, nullptr},
                         {"locate", with_python_errors<locate_faces>, METH_VARARGS, nullptr},
                         {"seconds_spent", with_python_errors<seconds_spent>, METH_VARARGS, nullptr},
                         {nullptr, nullptr, 0, nullptr}};
PyModuleDef definition = {PyModuleDef_HEAD_INIT, "_core", nullptr, 0, methods, nullptr, nullptr, nullptr, nullptr};

}  // namespace
}  // namespace sanlite

// NOLINTNEXTLINE(bugprone-reserved-identifier): Python chooses the name
PyMODINIT_FUNC PyInit__core() { return PyModule_Create(&sanlite::definition); }
