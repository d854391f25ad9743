#include "rounding.h"

#include <cfloat>
#include <cmath>
#include <cstring>
#include <set>

namespace parton::differential {
namespace {

// 64 times the rounding of one float32 operation, since a kernel makes many.
constexpr double noise_size = 0x1p-18;
constexpr std::uint64_t most_runs = 128;

// Run 0 has no noise. The others come in pairs with opposite noise, so that one of each pair
// crosses any nearby kink.
std::uint64_t current_run = 0;
std::uint64_t current_pair() { return (current_run + 1) / 2; }

// From -1 to 1.
double noise(std::uint64_t stream, std::uint64_t index) {
  std::uint64_t bits = (current_pair() * 1000003 + stream) * 0x9E3779B97F4A7C15 + index;
  for (int round = 0; round < 2; ++round) bits = (bits ^ bits >> 31) * 0xBF58476D1CE4E5B9;
  const double size = static_cast<double>(bits >> 11) * 0x1p-52 - 1;
  return current_run % 2 == 0 ? size : -size;
}

// Rounding also merges values that are nearly equal, into ties and into constant rows.
double on_grid(double value, double spacing, double offset) {
  int exponent = 0;
  const double steps = std::frexp(value, &exponent) / spacing;
  return value == 0 ? 0 : std::ldexp((std::round(steps + offset) - offset) * spacing, exponent);
}

// The noise is in proportion to each element, and to `floor` where that is larger.
Tensor disturbed(const Tensor& x, std::uint64_t stream, const Tensor& floor = {}) {
  if (x.dtype() != DType::float64) return x;
  const std::uint64_t pair = current_pair();
  // Strong noise can hide the peak of a result that is ill-conditioned, so some runs have less.
  const double strength = noise_size / (pair % 5 == 3 ? 8 : pair % 5 == 4 ? 64 : 1);
  const bool rounds = pair % 3 == 2;
  // Only on a grid that all values share does (x + large) - large give ties, as it does in float32.
  // Only on one without an offset do the values on both sides of a power of two merge.
  const double offset = pair % 4 == 0 ? 0 : noise(pair % 2 == 0 ? 0 : stream, 0);
  std::vector<double> values = x.to_vector<double>();
  const std::vector<double> floors = floor.defined() ? floor.to_vector<double>() : values;
  for (std::size_t i = 0; i < values.size(); ++i) {
    double& value = values[i];
    if (!std::isfinite(value)) continue;
    const double size = std::max(std::abs(value), std::abs(floors[i]));
    value = rounds ? on_grid(value, strength, offset) : value + size * strength * noise(stream, i);
    if (std::abs(value) > FLT_MAX) value *= INFINITY;
    if (std::abs(value) < FLT_MIN) value = pair % 7 < 3 ? 0 : static_cast<float>(value);
  }
  return Tensor::from(values, x.shape());
}

bool is_exact(const Node& node) {
  static const std::set<std::string> exact{
      "Concat",   "SliceChannel", "SwapAxis", "transpose", "slice_axis", "relu",     "abs",
      "negative", "sign",         "clip",     "max",       "zeros_like", "ones_like"};
  const std::string& op = node.op();
  const auto has = [&](const char* part) { return op.find(part) != std::string::npos; };
  return exact.contains(op) || node.kernel()->behavior(false).passes_input || has("equal") ||
         has("greater") || has("lesser") || has("imum") ||
         node.attrs().get("act_type", "") == "relu" ||
         (op == "Pooling" && node.attrs().get("pool_type", "") == "max");
}

// Normalizations and sums work in float64, so their data gets no allowance.
bool rounds_input(const Node& node, std::size_t input) {
  const std::string op = node.attrs().get("pure_op", node.op());
  if (op.ends_with("Norm")) return input == 1 || input == 2;
  if (op == "_pooling_gradient") return input == 1;
  return op != "_moments" && op != "sum" && op != "mean";
}

// For a kernel whose rounding goes by a value inside it that can be larger than its result.
Tensor inner_size(const Node& node, const Tensors& inputs) {
  if (node.attrs().get("act_type", "") == "gelu") return inputs[0] / 16;  // Both add to 1.
  if (node.op() == "log_softmax") return ones_like(inputs[0]) / 16;
  if (!node.op().ends_with("onvolution") || node.attrs().get<Shape>("kernel") != Shape{3, 3})
    return {};
  // Winograd's method mixes all the taps of a window, but nothing from outside it.
  Tensors squares{square(inputs[0]), ones_like(inputs[1]) * mean(square(inputs[1]))};
  if (inputs.size() > 2) squares.push_back(zeros_like(inputs[2]));
  return sqrt(invoke(node.op(), squares, node.attrs())[0]);
}

// A sum of products may overflow on its way to a result that would fit.
Tensor with_inner_overflow(const Node& node, Tensors inputs, const Tensor& result) {
  const std::string& op = node.op();
  if (!op.ends_with("onvolution") && !op.ends_with("dot") && op != "FullyConnected" &&
      op != "_filter_gradient" && op != "add_n") {
    return result;
  }
  for (Tensor& input : inputs) input = abs(input);
  const Tensor largest_sum = invoke(op, inputs, node.attrs())[0];
  return where(logical_and(largest_sum > FLT_MAX, largest_sum < INFINITY), result * NAN, result);
}

Tensors run_noisily(const Node& node, Tensors inputs) {
  if (current_run == 0 || is_exact(node)) return invoke(node.op(), inputs, node.attrs());
  const auto stream = static_cast<std::uint64_t>(node.index()) * 64;
  for (std::size_t i = 0; i < inputs.size(); ++i) {
    if (rounds_input(node, i)) inputs[i] = disturbed(inputs[i], stream + 8 + i);
  }
  Tensors outputs = invoke(node.op(), inputs, node.attrs());
  if (current_pair() % 4 == 3) outputs[0] = with_inner_overflow(node, inputs, outputs[0]);
  const Tensor floor = inner_size(node, inputs);
  for (std::size_t i = 0; i < outputs.size(); ++i)
    outputs[i] = disturbed(outputs[i], stream + i, floor);
  return outputs;
}

struct NoisyRecipe final : Recipe, Executable {
  explicit NoisyRecipe(Symbol body) : body(std::move(body)) {}

  std::unique_ptr<Executable> prepare(const Tensors& /*weights*/) const override {
    return std::make_unique<NoisyRecipe>(body);
  }

  void launch(const Bindings& bindings) const override {
    const autograd::PredictMode pure;
    std::vector<Tensors> values;
    const TensorView* input = bindings.inputs.data();
    for (const Node& node : body.nodes()) {
      Tensors operands;
      for (const Value value : node.inputs()) operands.push_back(values[value.node][value.output]);
      if (!node.is_variable()) {
        values.push_back(run_noisily(node, operands));
        continue;
      }
      const auto copy = [&](void* to) { std::memcpy(to, input->data, input->spec.num_bytes()); };
      values.push_back({Tensor::create(input->spec, copy)});
      ++input;
    }
    for (std::size_t i = 0; i < bindings.outputs.size(); ++i) {
      const Tensor& result = values[body.outputs()[i].node][body.outputs()[i].output];
      std::memcpy(bindings.outputs[i].data, result.data(), result.spec().num_bytes());
    }
  }

  Symbol body;
};

struct Noisy final : Partitioner {
  Verdict supports(const Node& /*node*/) override { return true; }
  std::unique_ptr<Recipe> compile(const CompileRequest& request) const override {
    return std::make_unique<NoisyRecipe>(request.subgraph);
  }
};

bool is_same(double a, double b) { return a == b || (std::isnan(a) && std::isnan(b)); }

double distance(double a, double b) {
  return is_same(a, b) ? 0 : std::isfinite(a - b) ? std::abs(a - b) : INFINITY;
}

Run noisy_run(const Scenario& scenario, std::uint64_t number) {
  current_run = number;
  return run(scenario, {.name = "noisy", .dtype = DType::float64, .flags = {.backend = "noisy"}});
}

}  // namespace

void register_noisy_backend() { register_backend("noisy").add_partitioner<Noisy>(); }

// A bound is twice the farthest that an element strays from a quiet run of the same compiled
// graphs, so a fault in those widens none.
void RoundingBounds::add_runs() {
  if (runs_ == 0) {
    quiet_ = noisy_run(scenario_, 0);
    for (const Observation& seen : quiet_.observations) bounds_.emplace_back(seen.values.size());
  }
  for (const std::uint64_t last = runs_ + 2; runs_ < last;) {
    const Run noisy = noisy_run(scenario_, ++runs_);
    for (std::size_t i = 0; i < bounds_.size(); ++i) {
      const std::vector<double>& values = noisy.observations.at(i).values;
      for (std::size_t k = 0; k < bounds_[i].size(); ++k) {
        bounds_[i][k] =
            std::max(bounds_[i][k], 2 * distance(values.at(k), quiet_.observations[i].values[k]));
      }
    }
  }
}

bool RoundingBounds::allow(std::size_t observation, std::size_t element, double actual,
                           double expected) {
  const double error = distance(actual, expected);
  if (error <= (std::isfinite(expected) ? std::abs(expected) * noise_size : 0) + FLT_MIN)
    return true;
  while (runs_ == 0 || (error > bounds_.at(observation).at(element) && runs_ < most_runs))
    add_runs();
  return error <= bound(observation, element);
}

}  // namespace parton::differential
