// Dense layers and planar convolutions as one product of 8-bit codes, or of bfloat16. Unlike those
// in float32, they pad their images themselves.
#pragma once

#include "kernels/filters.h"
#include "kernels/geometry.h"
#include "kernels/result.h"

namespace parton::hpu {

struct CodePixels {
  View codes;
  int zero_point;
  View row_zero_points;  ///< Replaces `zero_point` under dynamic quantization.
};

/// `weights` is dense int8.
void add_code_direct(Program& program, const std::string& name, const Geometry& geometry,
                     const CodePixels& pixels, const View& weights, const Result& result);

/// Whether add_pair_direct() can compute it on this processor, and gains by that.
bool suits_pairs(const Geometry& geometry, const Program& program, bool packs_each_time);
/// `pixels` is float32, and is rounded as it is read.
void add_pair_direct(Program& program, const std::string& name, const Geometry& geometry,
                     const View& pixels, const Filters& filters, const Result& result);

}  // namespace parton::hpu
