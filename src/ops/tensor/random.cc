// Operators that draw random numbers.
#include <numeric>

#include "ops/core/core.h"
#include "ops/indices.h"
#include "ops/tensor/distributions.h"
#include "ops/tensor/moving.h"

namespace parton::ops {
namespace {

struct Drawing : Operator {
  Behavior behavior(bool /*training*/) const final { return {.random = true}; }
  Tensors gradient(const GradientArgs& /*args*/) const override { return {}; }
};

struct SamplerParameter {
  const char* key;
  std::optional<double> value;  // Without one, it is the next input.
};
using SamplerParameters = std::vector<SamplerParameter>;

// -log(1 - u) for the fractions `u` that `bits` stand for. Near 1, the difference is taken in
// integers, because `u` itself would be rounded.
Tensor exponential_draws(const Tensor& bits, DType dtype) {
  const Tensor fraction = core::cast(bits, dtype) * 0x1p-53;
  const Tensor rest = core::cast(core::apply("subtract", 0x1p53, bits), dtype) * 0x1p-53;
  return -core::select(core::apply("less", fraction, 0.5), log1p(-fraction), log(rest));
}

// The cosine is the sine of the angle's distance from a zero, which integers give exactly.
Tensor normal_draws(const Tensor& key, const TensorSpec& spec) {
  const Tensor pairs = core::random_bits(key, {spec.shape.num_elements(), 2});
  const Tensor radius = sqrt(exponential_draws(core::narrow(pairs, 1, 0, 1), spec.dtype) * 2);
  const Tensor distance = abs(core::narrow(pairs, 1, 1, 1) - 0x1p52) - 0x1p51;
  const Tensor angle = core::cast(distance, spec.dtype) * (2 * std::numbers::pi * 0x1p-53);
  return core::reshape(radius * sin(angle), spec.shape);
}

// Draws from a distribution, each of whose parameters is an attribute or a tensor.
struct Sampler final : Drawing {
  enum class Form {
    plain,        // In `shape`.
    like,         // In the shape and type of an input.
    per_element,  // `shape` many, for each element of the parameters.
    numpy,        // In `size`, to which the parameters broadcast.
    numpy_batch,  // `size` many of the parameters' shape.
  };
  Sampler(const Distribution* distribution, SamplerParameters parameters, Form form)
      : distribution(*distribution), parameters(std::move(parameters)), form(form) {
    if (form == Form::plain) shape = Shape{1};
  }

  const Distribution& distribution;
  SamplerParameters parameters;
  Form form;
  std::optional<Shape> shape;
  std::optional<DType> dtype;

  void fields(Fields& fields) override {
    for (SamplerParameter& parameter : parameters) {
      if (form != Form::per_element) fields.optional(parameter.key, parameter.value);
    }
    if (form == Form::like) return;
    fields.optional(form >= Form::numpy ? "size" : "shape", shape);
    fields.optional("dtype", dtype);
    fields.hints({"ctx"});
  }

  void configure(const Options& attrs) override {
    Operator::configure(attrs);
    if (form == Form::per_element) shape = shape.value_or(Shape());
    if (form >= Form::numpy) dtype = dtype.value_or(DType::float32);
    for (const auto& [key, value] : parameters) {
      require(value || form >= Form::per_element, "'{}' must be a number", key);
    }
  }

  int num_inputs() const override {
    if (form == Form::like) return 1;
    return static_cast<int>(
        std::ranges::count_if(parameters, [](const SamplerParameter& p) { return !p.value; }));
  }

  TensorSpecs infer(ShapeInputs& inputs) const override {
    if (form == Form::like) return {require_real(inputs[0])};
    Shape common;
    for (int i = 0; i < inputs.size(); ++i) {
      if (form == Form::per_element) inputs.expect(i, inputs[0]);
      common = broadcast_shapes(common, inputs[i].shape);
    }
    const Shape size = shape.value_or(form == Form::plain   ? Shape{1}
                                      : form == Form::numpy ? common
                                                            : Shape());
    require(form != Form::numpy || broadcast_shapes(common, size) == size,
            "the parameters do not broadcast to size {}", size);
    const Shape result = form == Form::per_element   ? joined(common, size)
                         : form == Form::numpy_batch ? joined(size, common)
                                                     : size;
    const bool follows_input = form == Form::per_element && is_floating(inputs.dtype(0));
    return {
        require_real({result, dtype.value_or(follows_input ? inputs.dtype(0) : DType::float32)})};
  }

  void compute(const KernelArgs& args) const override {
    const TensorView& y = args.outputs[0];
    std::array<std::vector<double>, 2> values{{{0}, {0}}};
    std::array<Shape, 2> shapes;
    for (std::size_t i = 0, next = 0; i < parameters.size(); ++i) {
      values[i] = {parameters[i].value.value_or(0)};
      if (parameters[i].value) continue;
      const TensorView& x = args.inputs[next++];
      values[i].resize(x.size());
      convert_elements(x.data, x.spec.dtype, values[i].data(), DType::float64, x.size());
      shapes[i] = x.shape();
      while (form == Form::per_element && shapes[i].rank() < y.shape().rank())
        shapes[i].push_back(1);
    }
    const StridedLoop loop(y.shape(),
                           {broadcast_strides(shapes[0], y.shape()),
                            broadcast_strides(shapes[1], y.shape()), row_major_strides(y.shape())});
    dispatch_real(y.spec.dtype, [&]<class T>() {
      loop.run(args.num_threads, [&](const Row& row) {
        for (Index i = 0; i < row.count; ++i) {
          const DistributionParameters p{values[0][row.offset[0] + i * row.step[0]],
                                         values[1][row.offset[1] + i * row.step[1]]};
          y.as<T>()[row.offset[2] + i] = draw<T>(args.random_key, row.offset[2] + i, p);
        }
      });
    });
  }

  template <class T>
  T draw(std::uint64_t key, Index index, DistributionParameters p) const {
    if (!distribution.accepts(p)) {
      fail("it needs {}, but got {}", distribution.condition,
           parameters.size() == 1 ? fmt::format("{}", p[0]) : fmt::format("{} and {}", p[0], p[1]));
    }
    const auto value = static_cast<T>(distribution.draw(key, index, p));
    // Rounding can reach the end that a uniform distribution leaves out.
    const bool at_end = &distribution == &distributions::uniform && value == static_cast<T>(p[1]);
    return at_end ? static_cast<T>(p[0]) : value;
  }

  // As in MXNet, only NumPy's normal samples pass gradients to their parameters.
  Tensors gradient(const GradientArgs& args) const override {
    if (form < Form::numpy || &distribution != &distributions::normal) return {};
    const Tensor& dy = args.output_grads[0];
    const auto parameter = [&](int i, const Tensor& input) {
      const std::optional<double>& value = parameters[i].value;
      return value ? full({}, *value, dy.dtype()) : as_dtype(input, dy.dtype());
    };
    const Tensor noise =
        (args.outputs[0] - parameter(0, args.inputs.front())) / parameter(1, args.inputs.back());
    Tensors grads;
    for (const int i : {0, 1}) {
      if (parameters[i].value) continue;
      const Tensor& x = args.inputs[grads.size()];
      grads.push_back(as_dtype(sum_to(i == 0 ? dy : dy * noise, x.shape()), x.dtype()));
    }
    return grads;
  }

  Tensors lowered_parameters(const LoweringArgs& args) const {
    const TensorSpec& y = args.outputs[0];
    Tensors values;
    auto next = args.inputs.begin();
    for (const auto& [key, value] : parameters) {
      const Tensor x = value ? core::scalar(*value, y.dtype) : core::cast(*next++, y.dtype);
      const int added = form == Form::per_element ? y.shape.rank() - x.shape().rank() : 0;
      values.push_back(core::reshape(x, joined(x.shape(), Shape::filled(added, 1))));
    }
    return values;
  }

  // The other distributions reject draws, and so need an unknown number of bits.
  Tensors lower(const LoweringArgs& args) const override {
    const TensorSpec& y = args.outputs[0];
    const Tensors p = lowered_parameters(args);
    if (&distribution == &distributions::uniform) {
      const Tensor draws =
          p[0] + (p[1] - p[0]) * core::random_fractions(args.random_key, y.shape, y.dtype);
      return {core::select(core::apply("equal", {draws, p[1]}), p[0], draws)};
    }
    const auto accepted = [&](const Tensor& x, const Tensor& valid) {
      const std::optional<double>& value = parameters.back().value;
      if (value && distribution.accepts({*value, *value})) return x;
      return core::check(x, valid, fmt::format("it needs {}", distribution.condition));
    };
    if (&distribution == &distributions::normal) {
      const Tensor deviation = accepted(p[1], core::apply("xor", core::apply("less", p[1], 0), 1));
      return {p[0] + deviation * normal_draws(args.random_key, y)};
    }
    if (&distribution != &distributions::exponential) return {};
    return {exponential_draws(core::random_bits(args.random_key, y.shape), y.dtype) /
            accepted(p[0], core::apply("less", 0, p[0]))};
  }
};

struct RandomIntegers final : Drawing {
  Index low = 0;
  Index high = 0;
  Shape shape{1};
  std::optional<DType> dtype;

  void fields(Fields& fields) override {
    fields.required("low", low);
    fields.required("high", high);
    fields.optional("shape", shape);
    fields.optional("dtype", dtype);
    fields.hints({"ctx"});
  }

  TensorSpecs infer(ShapeInputs& /*inputs*/) const override {
    require(low < high, "there are no integers from {} up to {}", low, high);
    const double largest = std::max<double>(high - 1, -1 - low);
    const DType wanted = dtype.value_or(DType::int32);
    return {
        {shape, type_holding(largest, low < 0 && wanted == DType::uint8 ? DType::int32 : wanted)}};
  }

  void compute(const KernelArgs& given) const override {
    run_as(DType::int64, given, [&](const KernelArgs& args) {
      ElementBits bits(args.random_key, 0);
      std::generate_n(args.outputs[0].as<Index>(), args.outputs[0].size(),
                      [&] { return std::uniform_int_distribution<Index>(low, high - 1)(bits); });
    });
  }
};

// Draws classes by the probabilities on the last axis. The second output is their logarithms.
struct Multinomial final : Drawing {
  Shape shape;
  bool get_prob = false;
  DType dtype = DType::int32;

  void fields(Fields& fields) override {
    fields.optional("shape", shape);
    fields.optional("get_prob", get_prob);
    fields.optional("dtype", dtype);
  }

  int num_outputs() const override { return get_prob ? 2 : 1; }

  TensorSpecs infer(ShapeInputs& inputs) const override {
    const TensorSpec& x = require_real(inputs[0]);
    require(x.shape[-1] > 0, "there are no classes");
    const Shape result = at_least_1d(with_axis_replaced(x.shape, -1, shape));
    TensorSpecs outputs{{result, type_holding(x.shape[-1] - 1, dtype)}, {result, x.dtype}};
    outputs.resize(num_outputs());
    return outputs;
  }

  void compute(const KernelArgs& given) const override {
    run_as(DType::float64, given, [&](const KernelArgs& args) {
      const AxisSplit s(args.inputs[0].shape(), -1);
      const Index draws = args.outputs[0].size() / s.outer;
      std::vector<double> bounds(s.extent);
      for (Index row = 0; row < s.outer; ++row) {
        const double* const p = args.inputs[0].as<double>() + row * s.extent;
        std::partial_sum(p, p + s.extent, bounds.begin());
        for (Index i = row * draws; i < (row + 1) * draws; ++i) {
          const double point = random_fraction(args.random_key, i);
          const Index chosen =
              std::upper_bound(bounds.begin(), bounds.end() - 1, point) - bounds.begin();
          args.outputs[0].as<double>()[i] = static_cast<double>(chosen);
          if (get_prob) args.outputs[1].as<double>()[i] = std::log(p[chosen]);
        }
      }
    });
  }

  Tensors gradient(const GradientArgs& args) const override {
    const Shape x = args.inputs[0].shape();
    if (!get_prob) return {};
    const Tensor chosen = as_shape(
        args.outputs[0], with_axis_replaced(x, -1, {shape.rank() < 0 ? 1 : shape.num_elements()}));
    return {
        sum_at(positions_along(x, -1, chosen), args.output_grads[1] * exp(-args.outputs[1]), x)};
  }
};

// Along the first axis. As in MXNet, it has no gradient.
struct Shuffle final : Operator {
  Behavior behavior(bool /*training*/) const override { return {.random = true}; }

  TensorSpecs infer(ShapeInputs& inputs) const override {
    require(inputs[0].shape.rank() > 0, "the input needs at least one axis");
    return {inputs[0]};
  }

  void compute(const KernelArgs& args) const override {
    const AxisSplit s(args.inputs[0].shape(), 0);
    std::vector<Index> order(s.extent);
    std::iota(order.begin(), order.end(), 0);
    std::shuffle(order.begin(), order.end(), ElementBits(args.random_key, 0));
    gather_rows(args, s.inner, [&](Index row) { return order[row]; });
  }
};

void add_classic_forms(const std::string& name, const Distribution& distribution,
                       SamplerParameters parameters, std::vector<std::string> aliases = {}) {
  using Form = Sampler::Form;
  aliases.push_back("random_" + name);
  register_operator<Sampler>({"_random_" + name, {}, OpKind::general, std::move(aliases)},
                             &distribution, parameters, Form::plain);
  register_operator<Sampler>({"_random_" + name + "_like", {"data"}}, &distribution, parameters,
                             Form::like);
  OpSchema schema{"_sample_" + name, {}, OpKind::general, {"sample_" + name}};
  for (SamplerParameter& parameter : parameters) {
    schema.inputs.emplace_back(parameter.key);
    parameter.value.reset();
  }
  register_operator<Sampler>(std::move(schema), &distribution, parameters, Form::per_element);
}

void add_numpy_forms(const std::string& name, const Distribution& distribution,
                     const SamplerParameters& parameters) {
  using Form = Sampler::Form;
  register_operator<Sampler>({"_npi_" + name}, &distribution, parameters, Form::numpy);
  register_operator<Sampler>({"_npi_" + name + "_n"}, &distribution, parameters, Form::numpy_batch);
}

void register_random() {
  namespace d = distributions;
  constexpr OpKind general = OpKind::general;
  add_classic_forms("uniform", d::uniform, {{"low", 0}, {"high", 1}}, {"uniform"});
  add_classic_forms("normal", d::normal, {{"loc", 0}, {"scale", 1}}, {"normal"});
  add_classic_forms("exponential", d::exponential, {{"lam", 1}});
  add_classic_forms("gamma", d::gamma, {{"alpha", 1}, {"beta", 1}});
  add_classic_forms("poisson", d::poisson, {{"lam", 1}});
  add_classic_forms("negative_binomial", d::negative_binomial, {{"k", 1}, {"p", 1}});
  add_classic_forms("generalized_negative_binomial", d::generalized_negative_binomial,
                    {{"mu", 1}, {"alpha", 1}});
  add_numpy_forms("uniform", d::uniform, {{"low", 0}, {"high", 1}});
  add_numpy_forms("normal", d::normal, {{"loc", 0}, {"scale", 1}});
  register_operator<RandomIntegers>(
      {"_random_randint", {}, general, {"random_randint", "_npi_random_randint"}});
  register_operator<Multinomial>(
      {"_sample_multinomial", {"data"}, general, {"sample_multinomial"}});
  register_operator<Shuffle>({"_shuffle", {"data"}, general, {"shuffle", "_npi_shuffle"}});
}

const Family random_family(register_random);

}  // namespace
}  // namespace parton::ops
