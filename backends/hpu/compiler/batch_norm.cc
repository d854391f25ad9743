// A BatchNorm that no layer has absorbed: in prediction, or in training as a pure function.
#include "compiler/fusion.h"
#include "compiler/rules.h"
#include "kernels/sums.h"
#include "kernels/window.h"

namespace parton::hpu {
namespace {

void normalize(Lowering& lowering, const Node& node, const View& mean, const View& variance) {
  Program& program = lowering.program();
  const Value input = node.inputs()[0];
  const Shape& shape = lowering.shape_of(input);
  const int axis = shape.index_of(node.attrs().get<int>("axis"));
  ChannelMap map(shape[axis]);
  map.append(batch_norm_map(lowering, node, mean, variance));

  const View stored = lowering.expression(input).view;
  if (!stored || shape.rank() != 4 || axis != 1 || shape[1] == 1 || !as_rows(stored, axis)) {
    return lowering.define({node.index()}, {Function::multiply_add,
                                            {lowering.expression(input),
                                             along_axis(map.add_scales(program), shape, axis),
                                             along_axis(map.add_shifts(program), shape, axis)},
                                            "BatchNorm"});
  }
  // As a window of one pixel, it takes an epilogue and can join a pipeline.
  const Geometry g{.batch = shape[0],
                   .channels = shape[1],
                   .filters = shape[1],
                   .groups = shape[1],
                   .height = shape[2],
                   .width = shape[3],
                   .output_height = shape[2],
                   .output_width = shape[3]};
  const Result result = fuse_followers(lowering, node, axis, &map);
  add_window(program, WindowRow::Mode::weighted, g, lowering.rows(input, axis),
             map.add_scales(program), result);
}

void lower_prediction(Lowering& lowering, const Node& node) {
  normalize(lowering, node, lowering.dense(node.inputs()[3]), lowering.dense(node.inputs()[4]));
}

// Two passes, since the mean of squares loses small variances.
void lower_training(Lowering& lowering, const Node& node) {
  Program& program = lowering.program();
  const View rows =
      lowering.rows(node.inputs()[0],
                    lowering.shape_of(node.inputs()[0]).index_of(node.attrs().get<int>("axis")));
  const auto average = [&](int output, const ColumnViews& terms) {
    const Expression sum =
        add_column_sums(program, terms, [](const View& vector) { return vector; });
    const View count = program.add_constant(static_cast<float>(rows.shape[0]));
    const View result = lowering.allocate({node.index(), output}, row_major(1));
    add_elementwise(program, {Function::divide, {sum, count}, "mean"}, result);
    return result;
  };
  const View mean = average(1, {rows});
  normalize(lowering, node, mean, average(2, {rows, rows, mean}));
}

}  // namespace

void add_batch_norm_rules(Rules& rules) {
  rules["BatchNorm"] = {lower_prediction};
  rules["_pure"] = {lower_training, [](const Node& node) -> Objection {
                      const Options& attrs = node.attrs();
                      if (attrs.get("pure_op", "") == "BatchNorm" &&
                          attrs.get("pure_training", false) && node.num_outputs() == 3) {
                        return std::nullopt;
                      }
                      return "hpu has no kernel for this operator in this mode";
                    }};
}

}  // namespace parton::hpu
