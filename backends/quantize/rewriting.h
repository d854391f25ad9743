// Putting the quantized layers into the graph.
#pragma once

#include <vector>

#include "quantizer.h"

namespace parton::quantize {

/// The context's graph with `forms` in the place of `layers`, which match by position, and without
/// the parameters that only those read.
Symbol with_quantized_layers(PassContext& context, const Quantizer& quantizer,
                             const std::vector<Layer>& layers,
                             const std::vector<const QuantizedLayer*>& forms);

}  // namespace parton::quantize
