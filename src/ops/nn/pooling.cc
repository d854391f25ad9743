// Pooling over one to three axes, as MXNet spells it.
#include "ops/call.h"
#include "ops/gradients.h"
#include "ops/nn/channels_last.h"
#include "ops/nn/pool.h"

namespace parton::ops {
namespace {

struct PoolingWindow : Operator {
  Shape kernel;
  Shape stride;
  Shape pad;
  std::string pool_type = "max";
  std::string pooling_convention = "valid";
  bool global_pool = false;
  std::optional<bool> count_include_pad;
  std::optional<int> p_value;
  std::string layout = "None";

  void fields(Fields& fields) override {
    fields.optional("kernel", kernel);
    fields.optional("stride", stride);
    fields.optional("pad", pad);
    fields.choice("pool_type", pool_type, {"max", "avg", "sum", "lp"});
    fields.choice("pooling_convention", pooling_convention, {"valid", "full", "same"});
    fields.optional("global_pool", global_pool);
    fields.optional("count_include_pad", count_include_pad);
    fields.optional("p_value", p_value);
    fields.choice("layout", layout, {"None", "NCW", "NCHW", "NCDHW", "NWC", "NHWC", "NDHWC"});
    fields.hints({"cudnn_off", "output_size"});  // 2.0 writes the latter, for adaptive pooling.
  }

  void configure(const Options& attrs) override {
    Operator::configure(attrs);
    count_include_pad = count_include_pad.value_or(true);
    require(pool_type != "lp" || (power() >= 1 && power() <= 3),
            "lp pooling needs a 'p_value' of 1, 2 or 3");
    if (global_pool) return;
    Shape dilate;
    complete_window(kernel, stride, dilate, pad);
    require(pooling_convention != "same" || pad == Shape{0},
            "the 'same' convention is for one axis with no padding");
  }

  int power() const { return pool_type == "lp" ? p_value.value_or(0) : 1; }

  TensorSpecs infer(ShapeInputs& inputs) const override {
    TensorSpec y = require_real(inputs[0]);
    const int rank = global_pool ? std::clamp(y.shape.rank() - 2, 1, 3) : kernel.rank();
    require_spatial_input(y.shape, rank);
    for (int axis = 0; axis < rank; ++axis) {
      Index& extent = y.shape[axis + 2];
      require(extent > 0, "the input's spatial axes must not be empty");
      if (global_pool) {
        extent = 1;
        continue;
      }
      const Index padded = extent + 2 * pad[axis];
      require(padded >= kernel[axis], "the kernel covers {} elements, but the padded input has {}",
              kernel[axis], padded);
      const Index room = padded - (pooling_convention == "same" ? 1 : kernel[axis]);
      extent =
          1 + (pooling_convention == "full" ? ceil_div(room, stride[axis]) : room / stride[axis]);
    }
    return {y};
  }

  Pool pool_over(const Shape& x) const {
    const Shape ones = Shape::filled(x.rank() - 2, 1);
    const Shape none = Shape::filled(ones.rank(), 0);
    return {global_pool ? Sliding{x.slice(2), ones, none, none, ones}
                        : Sliding{kernel, stride, pad, pad, ones},
            pool_type == "max"   ? "max"
            : pool_type == "avg" ? "mean"
                                 : "sum",
            count_include_pad.value_or(true), power()};
  }
};

struct Pooling : PoolingWindow {
  void compute(const KernelArgs& args) const override {
    pool_over(args.inputs[0].shape()).compute(args);
  }

  Tensors lower(const LoweringArgs& args) const override {
    return {pool_over(args.inputs[0].shape()).lower(args.inputs[0], args.outputs[0].shape)};
  }

  Tensors gradient(const GradientArgs& args) const override {
    const Tensor& x = args.inputs[0];
    const Tensor& dy = args.output_grads[0];
    Options window = attrs();
    window.erase("layout");
    if (pool_type == "lp") window.set("pool_type", "sum");
    if (power() == 1) return invoke("_pooling_gradient", {x, dy}, window);
    const Tensor shares = dy / pow(args.outputs[0], power() - 1);
    return {invoke("_pooling_gradient", {x, shares}, window)[0] * pow(x, power() - 1)};
  }
};

// The input's gradient, from the input and the output's gradient.
struct PoolingGradient final : PoolingWindow {
  TensorSpecs infer(ShapeInputs& inputs) const override {
    require(pool_type != "lp" && !layout.ends_with('C'),
            "it takes neither lp pooling nor channels that come last");
    inputs.expect(1, PoolingWindow::infer(inputs)[0]);
    return {inputs[0]};
  }

  void compute(const KernelArgs& args) const override {
    pool_over(args.inputs[0].shape()).compute_gradient(args);
  }

  Tensors lower(const LoweringArgs& args) const override {
    return {pool_over(args.inputs[0].shape()).lower_gradient(args.inputs[0], args.inputs[1])};
  }
};

// The first version pads with zeros even to find a maximum, and averages over the whole kernel even
// past the padding. It is today's pooling of a padded copy.
struct FirstPooling final : LoweredOperator {
  Shape kernel;
  Shape stride;
  Shape pad;
  std::string pool_type = "max";
  std::string pooling_convention = "valid";
  bool global_pool = false;
  std::shared_ptr<const Operator> padding;
  std::shared_ptr<const Operator> pooling;

  void fields(Fields& fields) override {
    fields.optional("kernel", kernel);
    fields.optional("stride", stride);
    fields.optional("pad", pad);
    fields.choice("pool_type", pool_type, {"max", "avg", "sum"});
    fields.choice("pooling_convention", pooling_convention, {"valid", "full"});
    fields.optional("global_pool", global_pool);
  }

  void configure(const Options& given) override {
    Operator::configure(given);
    const Shape margin = global_pool || pad.rank() <= 0 ? Shape{0, 0} : pad;
    require(margin.rank() == 2, "'pad' is {}, but must have 2 entries", pad);
    padding = create(
        "Pad", {{"mode", "constant"},
                {"pad_width", Shape{0, 0, 0, 0, margin[0], margin[0], margin[1], margin[1]}}});
    Options unpadded = attrs();
    unpadded.erase("pad");
    if (divisor() != 1) unpadded.set("pool_type", "sum");
    pooling = create("Pooling", unpadded);
  }

  double divisor() const {
    return pool_type == "avg" && !global_pool ? static_cast<double>(kernel.num_elements()) : 1;
  }

  static TensorSpec output_of(const Operator& op, TensorSpec x) {
    ShapeInputs inputs(op.schema(), {&x, 1});
    return op.infer(inputs)[0];
  }

  TensorSpecs infer(ShapeInputs& inputs) const override {
    require_spatial_input(inputs[0].shape, 2);
    return {output_of(*pooling, output_of(*padding, inputs[0]))};
  }

  // The pooling comes last, so that the gradient finds its result and does not repeat it.
  Tensors lower(const LoweringArgs& args) const override {
    const Tensor x = divisor() == 1 ? args.inputs[0] : args.inputs[0] / divisor();
    return invoke("Pooling", invoke("Pad", {x}, padding->attrs()), pooling->attrs());
  }
};

void register_pooling() {
  register_operator<AnyLayout<Pooling, 1>>(
      {"Pooling", {"data"}, OpKind::general, {"_npx_pooling"}});
  register_operator<FirstPooling>({"Pooling_v1", {"data"}});
  register_operator<PoolingGradient>({"_pooling_gradient", {"data", "output_grad"}});
}

const Family pooling_family(register_pooling);

}  // namespace
}  // namespace parton::ops
