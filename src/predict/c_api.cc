// The C functions: they check pointers, convert arguments, and turn exceptions into -1.
#include <algorithm>
#include <cstring>
#include <utility>

#include <parton/c_predict_api.h>
#include <parton/io.h>
#include <parton/ops.h>

#include "base/error.h"
#include "predict/onnx_bytes.h"
#include "predict/predictor.h"

namespace parton::predict {
namespace {

thread_local std::string last_error_text;
thread_local const char* last_error = "";

void note_error(const char* function, const char* cause) noexcept try {
  last_error_text = fmt::format("{}: {}", function, cause);
  last_error = last_error_text.c_str();
} catch (const std::bad_alloc&) {
  last_error = "out of memory";
}

int status_of(const char* function, FunctionRef<void()> work) noexcept {
  try {
    work();
    return 0;
  } catch (const std::exception& error) {
    note_error(function, error.what());
  } catch (...) {
    note_error(function, "a plugin or a callback threw something that is no std::exception");
  }
  return -1;
}

template <class T>
T* non_null(T* pointer, const char* name) {
  require(pointer != nullptr, "{} is null", name);
  return pointer;
}

// A list may be null if it is empty.
template <class T>
std::span<T> list_of(T* items, std::size_t count, const char* name) {
  return {count == 0 ? items : non_null(items, name), count};
}

std::vector<std::string> names_of(const char** keys, std::size_t count, const char* name) {
  std::vector<std::string> names;
  for (const char* const key : list_of(keys, count, name)) {
    require(key != nullptr, "{}[{}] is null", name, names.size());
    names.emplace_back(key);
  }
  return names;
}

ShapeMap shapes_of(uint32_t count, const char** keys, const uint32_t* starts,
                   const uint32_t* extents) {
  ShapeMap shapes;
  for (const std::string& name : names_of(keys, count, "input_keys")) {
    const uint32_t* const range = non_null(starts, "input_shape_indptr") + shapes.size();
    require(range[0] <= range[1], "input_shape_indptr falls from {} to {}", range[0], range[1]);
    Shape shape;
    for (uint32_t i = range[0]; i < range[1]; ++i) {
      shape.push_back(non_null(extents, "input_shape_data")[i]);
    }
    require(shapes.emplace(name, shape).second, "input_keys has '{}' twice", name);
  }
  return shapes;
}

TypeMap types_of(uint32_t count, const char** keys, const int* flags) {
  TypeMap types;
  const int* flag = list_of(flags, count, "provided_arg_dtypes").data();
  for (const std::string& name : names_of(keys, count, "provided_arg_dtype_names")) {
    const std::optional<DType> dtype = dtype_from_mxnet_flag(*flag);
    require(dtype.has_value(), "the type of '{}' is {}, which is none of MXNet's", name, *flag);
    types[name] = *dtype;
    ++flag;
  }
  return types;
}

std::vector<uint32_t> extents_of(const Shape& shape) {
  require(std::ranges::all_of(shape, [](auto extent) { return extent <= INT32_MAX; }),
          "the shape {} has an extent that is too large for this interface", shape);
  return {shape.begin(), shape.end()};
}

void copy_out(const Tensor& tensor, void* data, std::size_t size) {
  const Shape shape = tensor.shape();
  require(std::cmp_equal(size, shape.num_elements()),
          "size is {}, but the array has shape {}, which is {} elements", size, shape,
          shape.num_elements());
  if (size > 0) std::memcpy(non_null(data, "data"), tensor.data(), tensor.spec().num_bytes());
}

struct Handle {
  Predictor predictor;
  std::vector<uint32_t> latest_shape{};
};

struct Array {
  Array(std::string key, Tensor tensor)
      : name(std::move(key)), value(std::move(tensor)), extents(extents_of(value.shape())) {}

  std::string name;
  Tensor value;
  std::vector<uint32_t> extents;
};
using ArrayList = std::vector<Array>;

Handle& handle_at(PredictorHandle handle) {
  return *static_cast<Handle*>(non_null(handle, "handle"));
}
Predictor& predictor_at(PredictorHandle handle) { return handle_at(handle).predictor; }
const Array& array_at(NDArrayHandle handle) {
  return *static_cast<const Array*>(non_null(handle, "handle"));
}

// What every function that creates a predictor is given.
struct Request {
  const char* model;
  const void* params;
  int param_size;
  int dev_type;
  int dev_id;
  ShapeMap shapes;

  Predictor predictor(const TypeMap& types, const std::vector<std::string>& outputs) const {
    std::vector<BackendChoice> backends = backends_for_device(dev_type, dev_id);
    apply_thread_limit();
    return {load(outputs), std::move(backends), shapes, types};
  }

  Model load(const std::vector<std::string>& outputs) const {
    require(param_size >= 0, "param_size is {}; it cannot count 2 GB or more", param_size);
    const auto* const bytes = static_cast<const char*>(params);
    if (const auto onnx = find_onnx_bytes(model, bytes, param_size)) {
      return Model::from_onnx(*onnx, outputs);
    }
    const std::span<const char> stored = list_of(bytes, param_size, "param_bytes");
    return Model::from_json(non_null(model, "symbol_json_str"), {stored.data(), stored.size()},
                            outputs);
  }
};

// Writes all the handles, or none.
void hand_out(const Predictor& predictor, int count, PredictorHandle* out) {
  std::vector<std::unique_ptr<Handle>> handles(count);
  for (auto& handle : handles) handle = std::make_unique<Handle>(Handle{predictor});
  std::ranges::transform(handles, non_null(out, "out"),
                         [](auto& handle) { return handle.release(); });
}

}  // namespace
}  // namespace parton::predict

using namespace parton;
using namespace parton::predict;

const char* MXGetLastError() { return last_error; }

int MXPredCreate(const char* symbol_json_str, const void* param_bytes, int param_size, int dev_type,
                 int dev_id, uint32_t num_input_nodes, const char** input_keys,
                 const uint32_t* input_shape_indptr, const uint32_t* input_shape_data,
                 PredictorHandle* out) {
  return status_of(__func__, [&] {
    const Request request{
        symbol_json_str,
        param_bytes,
        param_size,
        dev_type,
        dev_id,
        shapes_of(num_input_nodes, input_keys, input_shape_indptr, input_shape_data)};
    hand_out(request.predictor({}, {}), 1, out);
  });
}

int MXPredCreateEx(const char* symbol_json_str, const void* param_bytes, int param_size,
                   int dev_type, int dev_id, uint32_t num_input_nodes, const char** input_keys,
                   const uint32_t* input_shape_indptr, const uint32_t* input_shape_data,
                   uint32_t num_provided_arg_dtypes, const char** provided_arg_dtype_names,
                   const int* provided_arg_dtypes, PredictorHandle* out) {
  return status_of(__func__, [&] {
    const Request request{
        symbol_json_str,
        param_bytes,
        param_size,
        dev_type,
        dev_id,
        shapes_of(num_input_nodes, input_keys, input_shape_indptr, input_shape_data)};
    const TypeMap types =
        types_of(num_provided_arg_dtypes, provided_arg_dtype_names, provided_arg_dtypes);
    hand_out(request.predictor(types, {}), 1, out);
  });
}

int MXPredCreatePartialOut(const char* symbol_json_str, const void* param_bytes, int param_size,
                           int dev_type, int dev_id, uint32_t num_input_nodes,
                           const char** input_keys, const uint32_t* input_shape_indptr,
                           const uint32_t* input_shape_data, uint32_t num_output_nodes,
                           const char** output_keys, PredictorHandle* out) {
  return status_of(__func__, [&] {
    const Request request{
        symbol_json_str,
        param_bytes,
        param_size,
        dev_type,
        dev_id,
        shapes_of(num_input_nodes, input_keys, input_shape_indptr, input_shape_data)};
    hand_out(request.predictor({}, names_of(output_keys, num_output_nodes, "output_keys")), 1, out);
  });
}

int MXPredCreateMultiThread(const char* symbol_json_str, const void* param_bytes, int param_size,
                            int dev_type, int dev_id, uint32_t num_input_nodes,
                            const char** input_keys, const uint32_t* input_shape_indptr,
                            const uint32_t* input_shape_data, int num_threads,
                            PredictorHandle* out) {
  return status_of(__func__, [&] {
    require(num_threads > 0, "num_threads is {}, but must be at least 1", num_threads);
    const Request request{
        symbol_json_str,
        param_bytes,
        param_size,
        dev_type,
        dev_id,
        shapes_of(num_input_nodes, input_keys, input_shape_indptr, input_shape_data)};
    hand_out(request.predictor({}, {}), num_threads, out);
  });
}

int MXPredReshape(uint32_t num_input_nodes, const char** input_keys,
                  const uint32_t* input_shape_indptr, const uint32_t* input_shape_data,
                  PredictorHandle handle, PredictorHandle* out) {
  return status_of(__func__, [&] {
    const ShapeMap shapes =
        shapes_of(num_input_nodes, input_keys, input_shape_indptr, input_shape_data);
    hand_out(predictor_at(handle).reshaped(shapes), 1, out);
  });
}

int MXPredGetOutputShape(PredictorHandle handle, uint32_t index, uint32_t** shape_data,
                         uint32_t* shape_ndim) {
  return status_of(__func__, [&] {
    const std::vector<uint32_t> extents = extents_of(predictor_at(handle).output_spec(index).shape);
    // In place, as in MXNet, so that a pointer from an earlier call does not dangle.
    std::vector<uint32_t>& kept = handle_at(handle).latest_shape;
    kept.reserve(Shape::max_rank);
    kept.assign(extents.begin(), extents.end());
    *non_null(shape_data, "shape_data") = kept.data();
    *non_null(shape_ndim, "shape_ndim") = kept.size();
  });
}

int MXPredGetOutputType(PredictorHandle handle, uint32_t out_index, int* out_dtype) {
  return status_of(__func__, [&] {
    const DType dtype = predictor_at(handle).output_spec(out_index).dtype;
    non_null(out_dtype, "out_dtype")[out_index] = mxnet_flag(dtype);
  });
}

int MXPredSetInput(PredictorHandle handle, const char* key, const float* data, uint32_t size) {
  return status_of(__func__, [&] {
    predictor_at(handle).set_input(non_null(key, "key"), list_of(data, size, "data").data(), size);
  });
}

int MXPredForward(PredictorHandle handle) {
  return status_of(__func__, [&] { predictor_at(handle).forward(); });
}

int MXPredPartialForward(PredictorHandle handle, int step, int* step_left) {
  return status_of(__func__, [&] {
    Predictor& predictor = predictor_at(handle);
    non_null(step_left, "step_left");
    require(step >= 0, "step is {}, but counts from 0", step);
    if (step == 0) predictor.forward();
    *step_left = 0;
  });
}

int MXPredGetOutput(PredictorHandle handle, uint32_t index, float* data, uint32_t size) {
  return status_of(__func__, [&] { copy_out(predictor_at(handle).output(index), data, size); });
}

int MXPredFree(PredictorHandle handle) {
  delete static_cast<Handle*>(handle);
  return 0;
}

int MXPredSetMonitorCallback(PredictorHandle handle, PredMonitorCallback callback,
                             void* callback_handle, bool monitor_all) {
  return status_of(__func__, [&] {
    const auto see = [=](const std::string& name, const Tensor& value) {
      callback(name.c_str(), new Array(name, value), callback_handle);
    };
    predictor_at(handle).set_monitor(callback != nullptr ? see : Monitor::Callback(), monitor_all);
  });
}

int MXNDListCreate(const char* nd_file_bytes, int nd_file_size, NDListHandle* out,
                   uint32_t* out_length) {
  return status_of(__func__, [&] {
    require(nd_file_size >= 0, "nd_file_size is {}; it cannot count 2 GB or more", nd_file_size);
    const std::string_view bytes(non_null(nd_file_bytes, "nd_file_bytes"), nd_file_size);
    auto list = std::make_unique<ArrayList>();
    for (const NamedTensor& array : load_tensors(FileBytes(bytes, "nd_file_bytes"))) {
      list->emplace_back(array.name, cast(array.value, DType::float32));
    }
    non_null(out, "out");
    *non_null(out_length, "out_length") = list->size();
    *out = list.release();
  });
}

int MXNDListGet(NDListHandle handle, uint32_t index, const char** out_key, const float** out_data,
                const uint32_t** out_shape, uint32_t* out_ndim) {
  return status_of(__func__, [&] {
    const auto& list = *static_cast<const ArrayList*>(non_null(handle, "handle"));
    require(index < list.size(), "the index is {}, but the list's length is {}", index,
            list.size());
    const Array& array = list[index];
    *non_null(out_key, "out_key") = array.name.c_str();
    *non_null(out_data, "out_data") = array.value.values().data();
    *non_null(out_shape, "out_shape") = array.extents.data();
    *non_null(out_ndim, "out_ndim") = array.extents.size();
  });
}

int MXNDListFree(NDListHandle handle) {
  delete static_cast<ArrayList*>(handle);
  return 0;
}

int MXNDArrayGetShape(NDArrayHandle handle, uint32_t* out_dim, const uint32_t** out_pdata) {
  return status_of(__func__, [&] {
    *non_null(out_dim, "out_dim") = array_at(handle).extents.size();
    *non_null(out_pdata, "out_pdata") = array_at(handle).extents.data();
  });
}

int MXNDArrayGetShapeEx(NDArrayHandle handle, int* out_dim, const int** out_pdata) {
  return status_of(__func__, [&] {
    const std::vector<uint32_t>& extents = array_at(handle).extents;
    *non_null(out_dim, "out_dim") = static_cast<int>(extents.size());
    *non_null(out_pdata, "out_pdata") = reinterpret_cast<const int*>(extents.data());
  });
}

int MXNDArrayGetDType(NDArrayHandle handle, int* out_dtype) {
  return status_of(__func__, [&] {
    *non_null(out_dtype, "out_dtype") = mxnet_flag(array_at(handle).value.dtype());
  });
}

int MXNDArraySyncCopyToCPU(NDArrayHandle handle, void* data, size_t size) {
  return status_of(__func__, [&] { copy_out(array_at(handle).value, data, size); });
}

int MXNDArrayFree(NDArrayHandle handle) {
  delete static_cast<Array*>(handle);
  return 0;
}
