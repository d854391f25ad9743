// Calibration samples, in the batches that the graph takes.
#pragma once

#include <string>

#include <parton/backend.h>

#include "settings.h"

namespace parton::quantize {

/// Reads the file or the loader that `source` names, and returns the number of its samples. Each
/// batch has a tensor for each of the graph's data_inputs(), with as many samples as that input. A
/// last batch is filled up with repeats, since the graph may take no other size.
Index for_each_batch(const std::string& source, const Symbol& graph,
                     FunctionRef<void(const Tensors& batch)> take);

}  // namespace parton::quantize
