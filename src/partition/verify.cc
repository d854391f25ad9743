#include "partition/verify.h"

#include <cstring>

#include <parton/autograd.h>
#include <parton/compare.h>
#include <parton/ops.h>
#include <parton/rewrite.h>
#include <parton/threads.h>

#include "base/error.h"
#include "base/storage.h"
#include "graph/analysis.h"
#include "partition/recipes.h"
#include "tensor/dispatch/eager.h"
#include "tensor/dispatch/random_keys.h"
#include "tensor/values/tensor_impl.h"

namespace parton {
namespace {

Tensors run_recipe(const Recipe& recipe, const Node& node, const Tensors& inputs) {
  Tensors weights(inputs.size());
  std::vector<TensorView> input_views;
  for (int i = 0; i < std::ssize(inputs); ++i) {
    if (node.is_constant_input(i)) weights[i] = inputs[i];
    input_views.push_back({const_cast<void*>(inputs[i].data()), inputs[i].spec()});
  }
  // All bits set is NaN, so whatever the recipe forgets to write, or reads unwritten, shows.
  constexpr int poison = 0xFF;
  Tensors outputs;
  std::vector<TensorView> output_views;
  for (const TensorSpec& spec : node.output_specs()) {
    outputs.push_back(Tensor::create(spec, [&](void* data) {
      std::memset(data, poison, spec.num_bytes());
      output_views.push_back({data, spec});
    }));
  }
  const Storage scratch(recipe.scratch_bytes());
  std::memset(scratch.data(), poison, scratch.size());
  launch_recipe(recipe, *prepare_recipe(recipe, node, weights), node,
                {input_views, output_views, scratch.data()});
  return outputs;
}

// A result that cancels, such as the gradient of a bias before BatchNorm, is all rounding. There
// the backend need only be about as near to float64 as the default kernels are.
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
          if (node.attrs().get("dtype", "") != "float32") return std::nullopt;
          return builder.add_all(node.with_attrs({{"dtype", DType::float64}}));
        });
    const Tensor exact = wide(invoke(wide_body, wide_inputs)[output]);
    const auto distance = [&](const Tensor& x) { return max(abs(wide(x) - exact)).item<double>(); };
    return distance(actual) < allowed_ratio * distance(expected);
  } catch (const Error&) {
    return false;  // The body has no float64 form.
  }
}

void verify(const Node& node, const Tensors& inputs, const Tensors& expected) {
  const std::shared_ptr<const Recipe> recipe =
      node.has_effects(false) ? nullptr : recipe_for(node, num_threads());
  if (!recipe) return;
  const Tensors actual = run_recipe(*recipe, node, inputs);
  const Symbol& body = node.subgraph()->body;
  for (std::size_t i = 0; i < actual.size(); ++i) {
    const double error = relative_error(actual[i], expected[i]);
    require(error <= backend_tolerance || is_mere_rounding(body, inputs, i, actual[i], expected[i]),
            "subgraph '{}' differs from the default kernels: its output {} ({}) is off by {:.2g} "
            "of its largest value, and {} is allowed",
            node.name(), i, body.name_of(body.outputs()[i]), error, +backend_tolerance);
  }
}

}  // namespace

void verify_subgraphs(const Symbol& graph, const Tensors& inputs,
                      const std::unordered_set<std::string>& names) {
  const autograd::PredictMode inference;
  const PrivateRandomStream own_numbers(0);
  evaluate(graph, inputs,
           [&](const Node& node, const Tensors& node_inputs, const Tensors& outputs) {
             if (node.subgraph() != nullptr && names.contains(node.name())) {
               // After a dynamic operator, the shapes that it was carved for were a guess.
               std::vector<GraphInput> described = inputs_of(node);
               for (std::size_t i = 0; i < described.size(); ++i) {
                 described[i].spec = node_inputs[i].spec();
               }
               verify(node.has_specs() && node.input_specs() == specs_of(node_inputs)
                          ? node
                          : inferred_alone(node, described),
                      node_inputs, outputs);
             }
           });
}

}  // namespace parton
