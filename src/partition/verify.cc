#include "partition/verify.h"

#include <cstring>

#include <parton/autograd.h>
#include <parton/compare.h>
#include <parton/threads.h>

#include "base/error.h"
#include "base/storage.h"
#include "graph/analysis.h"
#include "partition/recipes.h"
#include "tensor/eager.h"
#include "tensor/random_keys.h"
#include "tensor/tensor_impl.h"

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

void verify(const Node& node, const Tensors& inputs, const Tensors& expected) {
  const std::shared_ptr<const Recipe> recipe =
      node.has_effects(false) ? nullptr : recipe_for(node, num_threads());
  if (!recipe) return;
  const Tensors actual = run_recipe(*recipe, node, inputs);
  const Symbol& body = node.subgraph()->body;
  for (std::size_t i = 0; i < actual.size(); ++i) {
    const double error = relative_error(actual[i], expected[i]);
    require(error <= backend_tolerance,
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
