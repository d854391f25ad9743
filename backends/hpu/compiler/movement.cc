// Operators that only move elements. Most become a change of view, and cost nothing.
#include "compiler/rules.h"
#include "kernels/rows.h"

namespace parton::hpu {
namespace {

void lower_identity(Lowering& lowering, const Node& node) {
  lowering.define({node.index()}, lowering.expression(node.inputs()[0]));
}

void lower_reshape(Lowering& lowering, const Node& node) {
  const Value input = node.inputs()[0];
  const Shape& shape = node.output_specs()[0].shape;
  if (shape == lowering.shape_of(input)) return lower_identity(lowering, node);
  const auto suits = [&](const View& view) { return reshaped(view, shape).has_value(); };
  const View source = lowering.view(input, row_major(lowering.shape_of(input).rank()), suits);
  lowering.define({node.index()}, reshaped(source, shape).value_or(View()));
}

void lower_transpose(Lowering& lowering, const Node& node) {
  const int rank = node.output_specs()[0].shape.rank();
  Shape axes = node.attrs().get("axes", row_major(rank));
  if (axes.rank() <= 0) {
    axes = {};
    for (int axis = rank - 1; axis >= 0; --axis) axes.push_back(axis);
  }
  if (node.op() == "SwapAxis") {
    std::swap(axes[node.attrs().get<int>("dim1")], axes[node.attrs().get<int>("dim2")]);
  }
  lowering.define({node.index()}, permuted(lowering.view(node.inputs()[0]), axes));
}

void lower_slice(Lowering& lowering, const Node& node) {
  const View whole = lowering.view(node.inputs()[0]);
  const int axis = node.attrs().get<int>("axis");
  const auto begin = node.attrs().get<Index>("begin");
  lowering.define({node.index()},
                  narrowed(whole, axis, begin < 0 ? begin + whole.shape[axis] : begin,
                           node.output_specs()[0].shape[axis]));
}

void lower_split(Lowering& lowering, const Node& node) {
  const View whole = lowering.view(node.inputs()[0]);
  const int axis = node.attrs().get<int>("axis");
  const Index extent = whole.shape[axis] / node.num_outputs();
  for (int part = 0; part < node.num_outputs(); ++part) {
    const View view = narrowed(whole, axis, part * extent, extent);
    const Shape& shape = node.output_specs()[part].shape;
    lowering.define({node.index(), part},
                    shape == view.shape ? view : reshaped(view, shape).value_or(View()));
  }
}

void lower_concat(Lowering& lowering, const Node& node) {
  const int axis = node.attrs().get<int>("dim");
  const View first = lowering.view(node.inputs()[0]);
  const int rank = first.shape.rank();
  const bool channels_last = rank > 2 && first.strides[1] == 1 && as_rows(first, 1);
  const View whole =
      lowering.allocate({node.index()}, channels_last ? with_innermost(rank, 1) : row_major(rank));
  Index begin = 0;
  for (const Value input : node.inputs()) {
    const View part = narrowed(whole, axis, begin, lowering.shape_of(input)[axis]);
    const Expression source = lowering.expression(input);
    if (source.view != part) add_elementwise(lowering.program(), source, part);
    begin += part.shape[axis];
  }
}

// These stay expressions, so whatever reads them never needs the repeats in memory.
void lower_broadcast(Lowering& lowering, const Node& node) {
  lowering.define({node.index()},
                  {Function::identity, {lowering.view(node.inputs()[0])}, "broadcast"});
}

void lower_fill(Lowering& lowering, const Node& node) {
  const View value = lowering.program().add_constant(node.op() == "ones_like" ? 1 : 0);
  lowering.define({node.index()}, {Function::identity, {value}, "fill"});
}

void lower_pick(Lowering& lowering, const Node& node) {
  const Value input = node.inputs()[0];
  const View rows =
      lowering.rows(input, lowering.shape_of(input).index_of(node.attrs().get<int>("axis")));
  const View indices = lowering.dense(node.inputs()[1]);
  const View picked = lowering.program().add_temporary({rows.shape[0], 1}, row_major(2));
  add_pick(lowering.program(), rows, indices, picked);
  lowering.define({node.index()}, reshaped(picked, node.output_specs()[0].shape).value_or(View()));
}

// It touches one score of each sample, so the core's own kernel will do, with its errors.
class PickLabel final : public Kernel {
 public:
  PickLabel(std::shared_ptr<const Operator> op, std::vector<View> views)
      : op_(std::move(op)), views_(std::move(views)) {}

  std::vector<View> views() const override { return views_; }
  std::string describe() const override { return "pick of labels"; }

  void run(const Frame& frame) const override {
    const auto bound = [&](int i) { return TensorView{frame[views_[i]], {views_[i].shape}}; };
    const std::array inputs{bound(0), bound(1)};
    const std::array outputs{bound(2)};
    op_->compute({.inputs = inputs, .outputs = outputs});
  }

 private:
  std::shared_ptr<const Operator> op_;
  std::vector<View> views_;  // Scores, labels and the result, all dense.
};

void lower_pick_label(Lowering& lowering, const Node& node) {
  std::vector views{lowering.dense(node.inputs()[0]), lowering.dense(node.inputs()[1])};
  const Shape& shape = node.output_specs()[0].shape;
  const View picked =
      views.emplace_back(lowering.program().add_temporary(shape, row_major(shape.rank())));
  lowering.program().add_kernel(std::make_unique<PickLabel>(node.kernel(), std::move(views)));
  lowering.define({node.index()}, picked);
}

}  // namespace

void add_movement_rules(Rules& rules) {
  for (const char* op :
       {"Reshape", "_np_reshape", "_npx_reshape", "_np_squeeze", "_np_copy", "reshape_like",
        "Flatten", "expand_dims", "squeeze", "_copy", "Cast", "BlockGrad", "_reshape_labels"}) {
    rules[op] = {lower_reshape};
  }
  rules["Dropout"] = {lower_identity, [](const Node& node) -> Objection {
                        if (!node.has_effects(false)) return std::nullopt;
                        return "it draws random numbers in inference too";
                      }};
  rules["transpose"] = rules["_np_transpose"] = rules["SwapAxis"] = {lower_transpose};
  rules["slice_axis"] = {lower_slice};
  rules["SliceChannel"] = {lower_split};
  rules["broadcast_to"] = {lower_broadcast};
  rules["ones_like"] = rules["zeros_like"] = {lower_fill};
  rules["pick"] = {lower_pick, [](const Node& node) -> Objection {
                     if (node.attrs().get("mode", "") == "clip") return std::nullopt;
                     return "hpu only clips indices";
                   }};
  rules["_pick_label"] = {lower_pick_label};
  rules["Concat"] = {lower_concat};
}

}  // namespace parton::hpu
