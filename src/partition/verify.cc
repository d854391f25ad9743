#include "partition/verify.h"

#include <algorithm>
#include <cmath>

#include <parton/autograd.h>
#include <parton/compare.h>
#include <parton/ops.h>
#include <parton/random.h>
#include <parton/rewrite.h>
#include <parton/threads.h>

#include "base/error.h"
#include "graph/analysis.h"
#include "graph/checks.h"
#include "graph/control.h"
#include "graph/pure.h"
#include "partition/launch.h"
#include "partition/recipes.h"
#include "tensor/autograd/tape.h"
#include "tensor/dispatch/eager.h"
#include "tensor/dispatch/random_keys.h"
#include "tensor/values/tensor_impl.h"

namespace parton {
namespace {

// All bits set is NaN, so whatever a recipe forgets to write, or reads unwritten, shows.
constexpr std::byte poison{0xFF};

// The first `count` inputs, with each float32 perturbed by up to `share` of its value, by default
// its last bit. One run on the default kernels can be nearly exact by luck, so several such runs
// are taken.
Tensors rounded_otherwise(const Tensors& inputs, std::size_t count, double share = 0x1p-23) {
  Tensors others(inputs.begin(), inputs.begin() + static_cast<std::ptrdiff_t>(count));
  for (Tensor& x : others) {
    if (x.dtype() == DType::float32) x += x * random::uniform(x.shape(), -share, share);
  }
  return others;
}

// A result that cancels, such as the gradient of a bias before BatchNorm, is all rounding, and one
// of 16 bits may round the other way. There the backend need only be about as near to float64 as
// the default kernels are.
bool is_mere_rounding(const Symbol& body, const Tensors& inputs, std::size_t output,
                      const Tensor& actual, const Tensor& expected) {
  constexpr double allowed_ratio = 16;
  const auto wide = [](const Tensor& x) {
    return is_floating(x.dtype()) ? converted(x, DType::float64) : x;
  };
  Tensors wide_inputs(body.inputs().size());
  for (std::size_t i = 0; i < wide_inputs.size(); ++i) wide_inputs[i] = wide(inputs[i]);
  try {
    const Symbol wide_body =
        rewrite(body, [](const Node& node, SymbolBuilder& builder) -> Replacement {
          const std::string dtype = node.attrs().get("dtype", "");
          if (dtype != "float32" && dtype != "float16" && dtype != "bfloat16") return std::nullopt;
          return builder.add_all(node.with_attrs({{"dtype", DType::float64}}));
        });
    const Tensor exact = wide(invoke(wide_body, wide_inputs)[output]);
    // Where the narrow type overflows, the default kernels' infinity is the right result.
    const Tensor reference = where(equal(wide(expected) * 0.0, 0), exact, wide(expected));
    const auto distance = [&](const Tensor& x) { return relative_error(wide(x), reference); };
    double rounding = distance(expected);
    for (int sample = 0; sample < 4 && !(distance(actual) < allowed_ratio * rounding); ++sample) {
      const double other =
          distance(invoke(body, rounded_otherwise(inputs, wide_inputs.size()))[output]);
      if (std::isfinite(other)) rounding = std::max(rounding, other);
    }
    return distance(actual) < allowed_ratio * rounding;
  } catch (const Error&) {
    return false;  // The body has no float64 form.
  }
}

// A difference in a float's last bit can move an 8-bit code by a step, which moves others in turn.
// There the backend need only be about as near as the default kernels are when codes move.
bool is_moved_codes(const Symbol& body, const Tensors& inputs, std::size_t output, double error,
                    const Tensor& expected) {
  constexpr double allowed_ratio = 2;
  const auto rounds = [](const Node& node) {
    return node.op().find("quantize") != std::string::npos;
  };
  if (!std::isfinite(error) || std::ranges::none_of(body.nodes(), rounds)) return false;
  const Tensors nudged = rounded_otherwise(inputs, body.inputs().size(), 0x1p-9);
  return error <= allowed_ratio * relative_error(invoke(body, nudged)[output], expected);
}

void verify(const Node& node, const Tensors& inputs, const Tensors& expected) {
  if (node.has_effects(false)) {
    const Node pure = pure_form(node, false);
    Tensors keyed = inputs;
    while (keyed.size() < pure.inputs().size()) {
      keyed.insert(keyed.begin() + std::ssize(node.subgraph()->body.inputs()),
                   key_tensor(draw_random_key()));
    }
    return verify(pure, keyed, invoke_node(pure, keyed));
  }
  const std::shared_ptr<const Recipe> recipe = recipe_for(node, num_threads());
  if (!recipe) return;
  const Tensors actual = run_recipe(*recipe, node, inputs, poison);
  const Symbol& body = node.subgraph()->body;
  for (std::size_t i = 0; i < actual.size(); ++i) {
    const double error = relative_error(actual[i], expected[i]);
    require(error <= backend_tolerance || is_moved_codes(body, inputs, i, error, expected[i]) ||
                is_mere_rounding(body, inputs, i, actual[i], expected[i]),
            "subgraph '{}' differs from the default kernels: its output {} ({}) is off by {:.2g} "
            "of its largest value, and {} is allowed",
            node.name(), i, body.name_of(body.outputs()[i]), error, +backend_tolerance);
  }
}

Tensors verify_graph(const Symbol& graph, const Tensors& inputs, const NameSet& names) {
  return evaluate(graph, inputs,
                  [&](const Node& node, const Tensors& read, const Tensors& outputs) {
                    if (const ControlOperator* const control = as_control(node)) {
                      const std::vector<Symbol> bodies = inferred_bodies(node);
                      control->run(read, [&](int body, const Tensors& arguments) {
                        return verify_graph(bodies[body], arguments, names);
                      });
                    }
                    if (node.subgraph() == nullptr || !names.contains(node.name())) return;
                    // After a dynamic operator, the shapes that it was carved for were a guess.
                    std::vector<GraphInput> described = inputs_of(node);
                    for (std::size_t i = 0; i < described.size(); ++i)
                      described[i].spec = read[i].spec();
                    const bool was_right = node.has_specs() && node.input_specs() == specs_of(read);
                    verify(was_right ? node : inferred_alone(node, described), read, outputs);
                  });
}

// The variables that a check reads, directly or not.
NameSet checked_variables(const Symbol& partitioned) {
  const Symbol graph = flatten_subgraphs(partitioned);
  std::vector<bool> is_checked(graph.nodes().size());
  for (const Node& node : graph.nodes()) {
    if (const Check* const check = find_check(node.op()); check && check->reads_values_of) {
      is_checked[node.inputs()[*check->reads_values_of].node] = true;
    }
  }
  mark_ancestors(graph, is_checked);
  NameSet names;
  for (const int input : graph.inputs()) {
    if (is_checked[input]) names.insert(graph.node(input).name());
  }
  return names;
}

// Ones stand in for labels and masks.
Tensors values_to_verify(const BoundGraph& bound, const Samples& samples) {
  const NameSet checked = checked_variables(bound.graph);
  const std::vector<std::string> names = bound.graph.input_names();
  Tensors values;
  for (const Binding& binding : bound.bindings) {
    if (!binding.is_argument()) {
      values.push_back(binding.weight());
      continue;
    }
    const TensorSpec& spec = samples.specs[binding.argument];
    require(spec.shape.is_known(), "it needs a sample for each input");
    const Tensor& sample = samples.values[binding.argument];
    values.push_back(sample.defined() ? sample
                     : checked.contains(names[values.size()])
                         ? ones(spec.shape, spec.dtype)
                         : cast(random::uniform(spec.shape), spec.dtype));
  }
  return values;
}

}  // namespace

void verify_subgraphs(const BoundGraph& bound, const Samples& samples, const NameSet& names) {
  const autograd::PredictMode inference;
  const PrivateRandomStream own_numbers(0);
  with_context([] { return "verify"; },
               [&] { verify_graph(bound.graph, values_to_verify(bound, samples), names); });
}

}  // namespace parton
