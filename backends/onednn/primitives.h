// Describing a layer to oneDNN. All that differs between its versions 2 and 3 is behind this.
#pragma once

#include <oneapi/dnnl/dnnl.hpp>

#include "layer.h"

namespace parton::onednn {

using memory = dnnl::memory;

/// A primitive that has chosen its own layouts, and the row-major ones of Parton's tensors.
struct Description {
  dnnl::primitive_desc primitive{};
  memory::desc source{};
  memory::desc weights{};
  memory::desc result{};
};

const dnnl::engine& cpu_engine();
/// Its scratch memory is the caller's, and a residual is whatever the destination holds.
Description describe(const Layer& layer);

}  // namespace parton::onednn
