// From floats to 8-bit codes.
#include "kernels/rounding.h"

#include "emit/emitter.h"

namespace parton::hpu {

void emit(Emitter& to, Site at, const op::Quantize& quantize) {
  const Shape& shape = at.op.shape();
  const View& given = to.view(at.input(0));
  const Layout layout = to.layout_for(at.result(), {given});
  const auto axis = static_cast<int>(layout[-1]);
  const bool is_channels_last = shape.rank() > 2 && axis == channel_axis;
  // A model's input has too few channels for a transposing copy to be quick.
  if (is_channels_last && shape[axis] > 1 && shape[axis] <= 4 &&
      is_dense(given, row_major(shape.rank()))) {
    return add_plane_quantization(
        to.program, given, quantize.to,
        to.allocate_dense(at.result(), with_innermost(shape.rank(), axis)));
  }
  const View values = to.rows(at.input(0), axis);
  add_quantization(to.program, values, quantize.to, to.allocate_rows(at.result(), axis));
}

void emit(Emitter& to, Site at, const op::RoundRows& rounding) {
  const int rank = at.op.shape().rank();
  const View values = to.rows(at.input(0), rank - 1);
  const View codes =
      as_rows(to.allocate_dense(at.result(), row_major(rank)), rank - 1).value_or(View());
  if (rounding.group_size > 0)
    return add_group_rounding(to.program, values, rounding.group_size, codes);
  const View scales = to.allocate_dense(at.result(1), row_major(1));
  add_row_rounding(to.program, values, codes, scales,
                   to.allocate_dense(at.result(2), row_major(1)));
}

}  // namespace parton::hpu
