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
  /// These four are for the routines of simd/narrow.h alone, where Target describes them.
  View scales{};
  View row_scales{};
  std::optional<Quantization> codes{};
  std::optional<Quantization> residual_codes{};

  Index stride() const { return rows.strides[0]; }

  Epilogue epilogue(const Frame& frame) const {
    Epilogue bound = settings;
    bound.bias = frame[bias];
    bound.residual = residual_codes ? nullptr : frame[residual];
    bound.residual_stride = residual ? residual.strides[0] : 0;
    bound.slopes = frame[slopes];
    bound.tail = tail.get();
    bound.buffers = frame.buffers;
    return bound;
  }

  /// The Target of the part that starts at a row and a column.
  Target target(const Frame& frame, Index row, Index column) const {
    const Index element_bytes = rows.dtype == DType::uint8 ? 1 : sizeof(float);
    Target part{.data = frame.bytes(rows) + (row * stride() + column) * element_bytes,
                .stride = stride(),
                .codes = codes,
                .epilogue = epilogue(frame).from(row, column)};
    if (scales) part.scales = frame[scales] + column;
    if (row_scales) part.row_scales = frame[row_scales] + row;
    if (residual_codes) {
      part.residual = *residual_codes;
      part.residual_codes =
          reinterpret_cast<const Code*>(frame.bytes(residual)) + row * residual.strides[0] + column;
    }
    return part;
  }

  std::vector<View> views_and(std::vector<View> others) const {
    others.insert(others.end(), {rows, bias, residual, slopes, scales, row_scales});
    others.insert(others.end(), tail_operands.begin(), tail_operands.end());
    return others;
  }
};

}  // namespace parton::hpu
