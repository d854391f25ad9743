#pragma once

#include <string>
#include <vector>

#include "program.h"

namespace parton::hpu {

/// Where a kernel's rows go, and the epilogue on the way. The views are matrices from as_rows().
struct Result {
  View rows{};
  View bias{};
  View residual{};
  View slopes{};
  Epilogue settings{};  ///< Without its pointers.
  std::shared_ptr<const Tail> tail{};
  std::vector<View> tail_operands{};
  std::string fused{};  ///< For describe(): " + BatchNorm + relu".

  Index stride() const { return rows.strides[0]; }

  Epilogue epilogue(const Frame& frame) const {
    Epilogue bound = settings;
    bound.bias = frame[bias];
    bound.residual = frame[residual];
    bound.residual_stride = residual ? residual.strides[0] : 0;
    bound.slopes = frame[slopes];
    bound.tail = tail.get();
    bound.buffers = frame.buffers;
    return bound;
  }

  std::vector<View> views_and(std::vector<View> others) const {
    others.insert(others.end(), {rows, bias, residual, slopes});
    others.insert(others.end(), tail_operands.begin(), tail_operands.end());
    return others;
  }
};

}  // namespace parton::hpu
