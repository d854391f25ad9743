// Sharing tensors with other libraries through DLPack, without copies.
//
// Tensors are values, so shared memory is read-only on both sides for as long as it is shared.
// Backends pack weights once and keep the result: a write behind Parton's back would reach some
// calls and not others. To change a buffer, wait until its deleter has run, or hand over a new one.
// Every from_dlpack() gives a new value, even for an address that was seen before.
#pragma once

#include <parton/tensor.h>

struct DLManagedTensor;  // Defined in <dlpack/dlpack.h>.

namespace parton {

/// A dense CPU view of the tensor's elements, which keeps them alive until its deleter is called.
/// The caller must call that once, from any thread. A tensor on a device is downloaded first.
/// Throws for a traced tensor.
PARTON_API DLManagedTensor* to_dlpack(const Tensor& tensor);

/// Takes over `managed`, and calls its deleter once nothing uses the memory, perhaps on another
/// thread. Elements that are not in dense row-major order, or not aligned to their own size, are
/// copied, and the deleter is called at once. Throws for memory that is not the CPU's and for a
/// type that is no DType; `managed` is then still the caller's.
PARTON_API Tensor from_dlpack(DLManagedTensor* managed);

}  // namespace parton
