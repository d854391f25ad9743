// A BatchNorm that no layer has absorbed: in prediction, or in training as a pure function.
#include "compiler/fusion.h"
#include "compiler/rules.h"
#include "kernels/moments.h"
#include "kernels/window.h"

namespace parton::hpu {
namespace {

// The center is taken off first: folded into the shift, a large one would cancel.
void normalize(Lowering& lowering, const Node& node, const View& center,
               const ChannelMap::BatchNorm& rest) {
  Program& program = lowering.program();
  const Value input = node.inputs()[0];
  const Shape& shape = lowering.shape_of(input);
  const int axis = normalized_axis(node);
  ChannelMap map(shape[axis]);
  map.append(rest);

  const View stored = lowering.expression(input).view;
  if (!stored || shape.rank() != 4 || axis != 1 || shape[1] == 1 || !as_rows(stored, axis)) {
    const Expression centered(Function::subtract,
                              {lowering.expression(input), along_axis(center, shape, axis)});
    return lowering.define({node.index()},
                           {Function::multiply_add,
                            {centered, along_axis(map.add_scales(program), shape, axis),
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
  add_channel_scaling(program, g, lowering.rows(input, axis), center, map.add_scales(program),
                      result);
}

void lower_prediction(Lowering& lowering, const Node& node) {
  normalize(lowering, node, lowering.dense(node.inputs()[3]),
            batch_norm_map(lowering, node, View(), lowering.dense(node.inputs()[4])));
}

void lower_training(Lowering& lowering, const Node& node) {
  const MomentViews moments =
      add_moments(lowering.program(), lowering.rows(node.inputs()[0], normalized_axis(node)),
                  Lines::columns, node.attrs().get<double>("eps"));
  lowering.define({node.index(), 1}, moments.mean);
  lowering.define({node.index(), 2}, moments.variance);
  ChannelMap::BatchNorm rest = batch_norm_map(lowering, node, moments.residue, View());
  rest.inverse_deviation = moments.inverse_deviation;
  normalize(lowering, node, moments.mean, rest);
}

}  // namespace

// The core itself runs a SyncBatchNorm that has other ranks to meet.
void add_batch_norm_rules(Rules& rules) {
  rules["BatchNorm"] = rules["_contrib_SyncBatchNorm"] = {lower_prediction};
  rules["_pure"] = {lower_training, [](const Node& node) -> Objection {
                      const Options& attrs = node.attrs();
                      if (is_batch_norm(attrs.get("pure_op", "")) &&
                          attrs.get("pure_training", false) && node.num_outputs() == 3) {
                        return std::nullopt;
                      }
                      return "hpu has no kernel for this operator in this mode";
                    }};
}

}  // namespace parton::hpu
