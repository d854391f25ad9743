// Attention and its gradient as core operators.
#include "ops/attention/kernel.h"
#include "ops/core/core.h"
#include "ops/gradients.h"
#include "ops/nn/softmax.h"
#include "tensor/lowering/composite.h"

namespace parton::ops {
namespace {

// The inputs are the queries, keys and values, then the optional ones that are present, in the
// order of these members.
struct AttentionOperands : Operator {
  AttentionRules rules;
  bool has_mask = false;
  bool has_bias = false;
  bool has_past = false;

  void fields(Fields& fields) override {
    fields.required("scale", rules.scale);
    fields.required("causal", rules.causal);
    fields.required("window", rules.window);
    fields.required("fill", rules.fill);
    fields.required("dropout", rules.dropout);
    fields.required("has_mask", has_mask);
    fields.required("has_bias", has_bias);
    fields.required("has_past", has_past);
  }

  static constexpr int mask_input = 3;
  int bias_input() const { return mask_input + (has_mask ? 1 : 0); }
  int past_input() const { return bias_input() + (has_bias ? 1 : 0); }
  int key_input() const { return past_input() + (has_past ? 3 : 0); }
  int num_operands() const { return key_input() + (rules.dropout > 0 ? 1 : 0); }

  void check_table(const ShapeInputs& inputs, int index, DType dtype) const {
    const Shape& q = inputs[0].shape;
    const auto& [table, own] = inputs[index];
    bool fits = own == dtype && table.rank() == 4;
    for (int axis = 0; fits && axis < 3; ++axis) fits = table[axis] == 1 || table[axis] == q[axis];
    require(
        fits && (table[3] == 1 || table[3] >= inputs[1].shape[2]) && (table[3] > 0 || !has_past),
        "input {} must be {}, and broadcast to batch x heads x queries x at least the keys", index,
        dtype);
  }

  TensorSpec result_of(ShapeInputs& inputs) const {
    const auto [q, dtype] = require_real(inputs[0]);
    const Shape k = inputs[1].shape;
    const Shape v = inputs[2].shape;
    require(q.rank() == 4 && k.rank() == 4 && v.rank() == 4 && k[1] > 0 && q[1] % k[1] == 0,
            "each must be batch x heads x tokens x features, and the queries' heads a multiple of "
            "the keys'");
    inputs.expect(1, {{q[0], k[1], k[2], q[3]}, dtype});
    inputs.expect(2, {{q[0], k[1], k[2], v[3]}, dtype});
    rules.check(q[2], k[2]);
    if (has_mask) check_table(inputs, mask_input, DType::boolean);
    if (has_bias) check_table(inputs, bias_input(), dtype);
    if (has_past) {
      const Index capacity = inputs[past_input()].shape[2];
      inputs.expect(past_input(), {{q[0], k[1], capacity, q[3]}, dtype});
      inputs.expect(past_input() + 1, {{q[0], k[1], capacity, v[3]}, dtype});
      inputs.expect(past_input() + 2, {{1}, DType::int64});
      require(k[2] > 0, "with a past it needs a new key");
    }
    if (rules.dropout > 0) inputs.expect(key_input(), {{1}, DType::int64});
    return {{q[0], q[1], q[2], v[3]}, dtype};
  }

  double forward_flops(SpecSpan inputs) const {
    const Shape& q = inputs[0].shape;
    return 2.0 * static_cast<double>(q.slice(0, 3).num_elements()) *
           static_cast<double>(inputs[1].shape[2] * (q[3] + inputs[2].shape[3]));
  }

  AttentionProblem problem_of(std::span<const TensorView> inputs) const {
    AttentionProblem problem{rules, inputs[0].spec.dtype, ByHead::of(inputs[0]),
                             ByHead::of(inputs[1]), ByHead::of(inputs[2])};
    if (has_mask) problem.mask = ByHead::of(inputs[mask_input]);
    if (has_bias) problem.bias = ByHead::of(inputs[bias_input()]);
    if (has_past) {
      problem.past_keys = ByHead::of(inputs[past_input()]);
      problem.past_values = ByHead::of(inputs[past_input() + 1]);
      problem.past_length =
          std::clamp<Index>(*inputs[past_input() + 2].as<Index>(), 0, problem.past_keys.shape[2]);
    }
    if (rules.dropout > 0) problem.random_key = *inputs[key_input()].as<std::uint64_t>();
    return problem;
  }
};

struct CoreAttention final : AttentionOperands {
  int num_inputs() const override { return num_operands(); }
  TensorSpecs infer(ShapeInputs& inputs) const override { return {result_of(inputs)}; }
  double flops(SpecSpan inputs, SpecSpan /*outputs*/) const override {
    return forward_flops(inputs);
  }

  void compute(const KernelArgs& args) const override {
    attend(problem_of(args.inputs), ByHead::of(args.outputs[0]), args.num_threads);
  }

  Tensors gradient(const GradientArgs& args) const override {
    for (int input = mask_input; input < num_inputs(); ++input) {
      if (args.needed[input] && is_floating(args.inputs[input].dtype()))
        return Operator::gradient(args);
    }
    Tensors operands = args.inputs;
    operands.push_back(args.output_grads[0]);
    return invoke("core.attention_gradient", operands, attrs());
  }

  // The cached and the new keys and values, with their positions. Unused cache entries get
  // positions after the last key, where no query sees them.
  struct Tokens {
    Tensor keys;
    Tensor values;
    Tensor positions;
    Tensor count;
  };

  Tokens tokens_of(const Tensors& inputs) const {
    const Index fresh = inputs[1].shape()[2];
    const Tensor count = core::scalar(static_cast<double>(fresh), DType::int64);
    if (!has_past) return {inputs[1], inputs[2], core::range(fresh), count};
    const Index capacity = inputs[past_input()].shape()[2];
    const Tensor length = core::clamp(inputs[past_input() + 2], 0, static_cast<double>(capacity));
    const Tensor is_used = core::apply("less", {core::range(capacity), length});
    const auto with_past = [&](int part) {
      const Tensor past =
          core::select(core::reshape(is_used, {capacity, 1}), inputs[past_input() + part],
                       core::scalar(0, inputs[0].dtype()));
      return core::concatenate({past, inputs[1 + part]}, 2);
    };
    const Tensor places = core::select(is_used, core::range(capacity), length + count);
    return {with_past(0), with_past(1), core::concatenate({places, core::range(fresh) + length}, 0),
            length + count};
  }

  // A mask of queries x keys, or undefined if each query sees every key.
  Tensor visibility(const Tokens& tokens, Index queries) const {
    if (!rules.causal) {
      return has_past ? core::apply("less", {tokens.positions, tokens.count}) : Tensor();
    }
    const Tensor own = core::reshape(
        core::range(queries) + (tokens.count - static_cast<double>(queries)), {queries, 1});
    Tensor is_earlier = core::apply("less_equal", {tokens.positions, own});
    if (rules.window == 0) return is_earlier;
    const Tensor last_unseen = own - static_cast<double>(rules.window);
    return core::apply("and", {is_earlier, core::apply("less", {last_unseen, tokens.positions})});
  }

  Tensors lower(const LoweringArgs& args) const override {
    const Shape q = args.inputs[0].shape();
    const DType dtype = args.inputs[0].dtype();
    const Tokens tokens = tokens_of(args.inputs);
    const Index groups = tokens.keys.shape()[1];
    const Index keys = tokens.keys.shape()[2];
    if (keys == 0) return {core::full(args.outputs[0].shape, 0, dtype)};
    // Query heads that share keys and values become further rows of one matrix product.
    const auto by_group = [&](const Tensor& x) {
      return core::reshape(x, {q[0], groups, q[1] / groups * q[2], x.shape()[3]});
    };
    const auto by_key = [&](const Tensor& table) {
      if (table.shape()[3] == 1) return table;
      return has_past ? core::gather(table, tokens.positions, 3) : core::narrow(table, 3, 0, keys);
    };
    Tensor scores =
        core::matmul(by_group(args.inputs[0]), core::transpose(tokens.keys, {0, 1, 3, 2}));
    scores = core::reshape(scores, {q[0], q[1], q[2], keys}) * rules.scale;
    if (has_mask) {
      scores =
          core::select(by_key(args.inputs[mask_input]), scores, core::scalar(rules.fill, dtype));
    }
    if (has_bias) scores += by_key(args.inputs[bias_input()]);
    if (const Tensor visible = visibility(tokens, q[2]); visible.defined()) {
      scores = core::select(visible, scores, core::scalar(-HUGE_VAL, dtype));
    }
    Tensor weights = core_softmax(scores, 3);
    if (rules.dropout > 0) {
      weights =
          call("_dropout_with_key", {weights, args.inputs[key_input()]}, {{"p", rules.dropout}});
    }
    return {core::reshape(core::matmul(by_group(weights), tokens.values), args.outputs[0].shape)};
  }
};

struct CoreAttentionGradient final : AttentionOperands {
  int num_inputs() const override { return num_operands() + 1; }
  int num_outputs() const override { return 3; }

  TensorSpecs infer(ShapeInputs& inputs) const override {
    inputs.expect(num_operands(), result_of(inputs));
    return {inputs[0], inputs[1], inputs[2]};
  }

  double flops(SpecSpan inputs, SpecSpan /*outputs*/) const override {
    return 2 * forward_flops(inputs);
  }

  void compute(const KernelArgs& args) const override {
    const std::span<const TensorView> out = args.outputs;
    for (const TensorView& gradient : out) {
      std::fill_n(gradient.as<std::byte>(), gradient.spec.num_bytes(), std::byte{0});
    }
    attend_backward(problem_of(args.inputs), ByHead::of(args.inputs.back()),
                    {ByHead::of(out[0]), ByHead::of(out[1]), ByHead::of(out[2])}, args.num_threads);
  }

  Tensors lower(const LoweringArgs& args) const override {
    const Tensors operands(args.inputs.begin(), args.inputs.end() - 1);
    std::vector<bool> needed(3, true);
    needed.resize(operands.size());
    Tensors gradients =
        gradient_of_lowering(*create("core.attention", attrs()),
                             {operands, {}, {args.inputs.back()}, needed, false, {}})
            .value_or(Tensors());
    gradients.resize(3);
    for (int i = 0; i < 3; ++i) {
      const auto& [shape, dtype] = args.outputs[i];
      if (!gradients[i].defined()) gradients[i] = core::full(shape, 0, dtype);
    }
    return gradients;
  }
};

void register_core_attention() {
  register_operator<CoreAttention>({"core.attention", {"queries", "keys", "values"}});
  register_operator<CoreAttentionGradient>(
      {"core.attention_gradient", {"queries", "keys", "values"}});
}

const Family core_attention_family(register_core_attention);

}  // namespace
}  // namespace parton::ops
