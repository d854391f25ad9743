// MXNet's C interface for prediction, as libparton-predict provides it. This header is C and C++.
//
// Every function but MXGetLastError() returns 0, or -1 if it failed, and then has changed nothing.
// One thread at a time may use a handle. Different handles may run at once.
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#include <parton/visibility.h>

#ifdef __cplusplus
extern "C" {
#endif

typedef uint32_t mx_uint;
typedef float mx_float;
typedef void* PredictorHandle;
typedef void* NDListHandle;
typedef void* NDArrayHandle;
/// It owns `array`, and frees it with MXNDArrayFree(). `name` is valid during the call.
typedef void (*PredMonitorCallback)(const char* name, NDArrayHandle array, void* callback_handle);

/// Why this thread's latest failed call failed. The text is valid until another of them fails.
PARTON_API const char* MXGetLastError(void);

/// Loads a model, and compiles it for the backends that PARTON_PREDICT_BACKENDS names, by default
/// hpu. No argument is needed after the call.
///
/// The model is symbol JSON with the bytes of its ".params" file, or the bytes of an ONNX file in
/// the place of the JSON, with their count in `param_size` and null in `param_bytes`.
/// `dev_type` is MXNet's: 1 for a CPU, 2 for a GPU. The backends decide where the model runs.
/// The shape of the input `input_keys[i]` is the elements of `input_shape_data` from
/// `input_shape_indptr[i]` up to `input_shape_indptr[i + 1]`. Inputs are float32.
PARTON_API int MXPredCreate(const char* symbol_json_str, const void* param_bytes, int param_size,
                            int dev_type, int dev_id, uint32_t num_input_nodes,
                            const char** input_keys, const uint32_t* input_shape_indptr,
                            const uint32_t* input_shape_data, PredictorHandle* out);

/// MXPredCreate() with other types for some inputs, or for an ONNX model's outputs. The types are
/// 0 float32, 1 float64, 2 float16, 3 uint8, 4 int32, 5 int8, 6 int64, 7 bool and 12 bfloat16.
PARTON_API int MXPredCreateEx(const char* symbol_json_str, const void* param_bytes, int param_size,
                              int dev_type, int dev_id, uint32_t num_input_nodes,
                              const char** input_keys, const uint32_t* input_shape_indptr,
                              const uint32_t* input_shape_data, uint32_t num_provided_arg_dtypes,
                              const char** provided_arg_dtype_names, const int* provided_arg_dtypes,
                              PredictorHandle* out);

/// MXPredCreate() for the part of the model that computes the nodes `output_keys`, such as "fc1",
/// or the values of those names in an ONNX model.
PARTON_API int MXPredCreatePartialOut(const char* symbol_json_str, const void* param_bytes,
                                      int param_size, int dev_type, int dev_id,
                                      uint32_t num_input_nodes, const char** input_keys,
                                      const uint32_t* input_shape_indptr,
                                      const uint32_t* input_shape_data, uint32_t num_output_nodes,
                                      const char** output_keys, PredictorHandle* out);

/// MXPredCreate() for `num_threads` handles, each with inputs and outputs of its own.
PARTON_API int MXPredCreateMultiThread(const char* symbol_json_str, const void* param_bytes,
                                       int param_size, int dev_type, int dev_id,
                                       uint32_t num_input_nodes, const char** input_keys,
                                       const uint32_t* input_shape_indptr,
                                       const uint32_t* input_shape_data, int num_threads,
                                       PredictorHandle* out);

/// A new handle, in which the named inputs have other shapes. `handle` stays as it is, and either
/// may be freed first. An input that keeps its shape keeps its value.
PARTON_API int MXPredReshape(uint32_t num_input_nodes, const char** input_keys,
                             const uint32_t* input_shape_indptr, const uint32_t* input_shape_data,
                             PredictorHandle handle, PredictorHandle* out);

/// The extents of an output, which are valid until this function is next called with this handle.
/// A shape that depends on the input's values is right only after MXPredForward().
PARTON_API int MXPredGetOutputShape(PredictorHandle handle, uint32_t index, uint32_t** shape_data,
                                    uint32_t* shape_ndim);

/// Stores an output's type in `out_dtype[out_index]`, as MXNet does: pass an array with an element
/// for each output.
PARTON_API int MXPredGetOutputType(PredictorHandle handle, uint32_t out_index, int* out_dtype);

/// Copies an input, or replaces a parameter for this handle. `data` has `size` elements of that
/// variable's type, which need not be float32.
PARTON_API int MXPredSetInput(PredictorHandle handle, const char* key, const float* data,
                              uint32_t size);

/// Runs the model, and returns when its outputs are ready. If it fails, there are no outputs.
PARTON_API int MXPredForward(PredictorHandle handle);

/// A compiled model is one step: step 0 is MXPredForward(), and `*step_left` becomes 0.
PARTON_API int MXPredPartialForward(PredictorHandle handle, int step, int* step_left);

/// Copies an output into `data`, which has room for exactly its `size` elements, in its own type.
PARTON_API int MXPredGetOutput(PredictorHandle handle, uint32_t index, float* data, uint32_t size);

/// A null handle is allowed, as it is in the other functions that free.
PARTON_API int MXPredFree(PredictorHandle handle);

/// From now on, MXPredForward() shows `callback` the outputs of each operator, and under
/// `monitor_all` its inputs too. That is slower. A null `callback` ends it.
PARTON_API int MXPredSetMonitorCallback(PredictorHandle handle, PredMonitorCallback callback,
                                        void* callback_handle, bool monitor_all);

/// Reads the bytes of a file of arrays, such as a mean image, and converts the arrays to float32.
PARTON_API int MXNDListCreate(const char* nd_file_bytes, int nd_file_size, NDListHandle* out,
                              uint32_t* out_length);

/// One array of a list. The pointers are valid until the list is freed.
PARTON_API int MXNDListGet(NDListHandle handle, uint32_t index, const char** out_key,
                           const float** out_data, const uint32_t** out_shape, uint32_t* out_ndim);
PARTON_API int MXNDListFree(NDListHandle handle);

/// The functions of MXNet's c_api.h that read the arrays which a monitor gets. The extents are
/// valid until the array is freed. `size` counts elements.
PARTON_API int MXNDArrayGetShape(NDArrayHandle handle, uint32_t* out_dim,
                                 const uint32_t** out_pdata);
PARTON_API int MXNDArrayGetShapeEx(NDArrayHandle handle, int* out_dim, const int** out_pdata);
PARTON_API int MXNDArrayGetDType(NDArrayHandle handle, int* out_dtype);
PARTON_API int MXNDArraySyncCopyToCPU(NDArrayHandle handle, void* data, size_t size);
PARTON_API int MXNDArrayFree(NDArrayHandle handle);

#ifdef __cplusplus
}
#endif
