#include "partition/core_partitioner.h"

#include <algorithm>

#include <parton/lowering.h>

#include "base/error.h"
#include "graph/analysis.h"
#include "graph/pure.h"
#include "partition/composites.h"
#include "tensor/lowering/graph_lowering.h"
#include "tensor/tracing/trace.h"
#include "tensor/values/tensor_impl.h"

namespace parton {
namespace {

// Of a node that lowering has left.
Verdict judge_lowered(const CorePartitioner& partitioner, const Node& node,
                      const Options& options) {
  if (reads_empty_tensor(node)) return Verdict::decline("it has no lowering for an empty tensor");
  const Verdict verdict = node.has_effects(false) ? false : partitioner.takes(node, options);
  if (verdict.accepted) return true;
  if (!is_core_operator(node.op())) return Verdict::decline("it has no lowering");
  return Verdict::decline(verdict.reason.empty() ? "the backend does not take " + node.op()
                                                 : verdict.reason);
}

// A failed `core.check` knows nothing of the user's operator. The default kernels then say what is
// wrong, in the words that they would have used.
class CheckedExecutable final : public Executable {
 public:
  CheckedExecutable(std::unique_ptr<Executable> inner, Symbol written)
      : inner_(std::move(inner)), written_(std::move(written)) {}

  void launch(const Bindings& bindings) const override {
    try {
      inner_->launch(bindings);
    } catch (const InvalidValue&) {
      const TracePause eager;
      Tensors inputs;
      for (const TensorView& input : bindings.inputs.first(written_.inputs().size())) {
        inputs.push_back(borrowed(input));
      }
      try {
        invoke(written_, inputs);
      } catch (const Error& error) {
        if (is_out_of_memory()) throw;
        throw InvalidValue(error.what());
      }
      throw;
    }
  }

 private:
  std::unique_ptr<Executable> inner_;
  Symbol written_;
};

class LoweredRecipe final : public Recipe {
 public:
  LoweredRecipe(std::unique_ptr<Recipe> inner, Symbol written,
                std::vector<std::vector<int>> origins)
      : inner_(std::move(inner)), written_(std::move(written)), origins_(std::move(origins)) {}

  std::size_t scratch_bytes() const override { return inner_->scratch_bytes(); }
  std::vector<Reuse> reusable_inputs() const override { return inner_->reusable_inputs(); }

  std::unique_ptr<Executable> prepare(const Tensors& weights) const override {
    std::unique_ptr<Executable> executable = inner_->prepare(weights);
    if (!executable) return nullptr;
    return std::make_unique<CheckedExecutable>(std::move(executable), written_);
  }

  std::vector<KernelInfo> kernels() const override {
    std::vector<KernelInfo> kernels = inner_->kernels();
    for (KernelInfo& kernel : kernels) {
      std::vector<int> nodes;
      for (const int node : kernel.nodes) {
        require(node >= 0 && node < std::ssize(origins_), "a kernel lists node {} of {}", node,
                origins_.size());
        for (const int origin : origins_[node]) {
          if (std::ranges::count(nodes, origin) == 0) nodes.push_back(origin);
        }
      }
      kernel.nodes = std::move(nodes);
    }
    return kernels;
  }

 private:
  std::unique_ptr<Recipe> inner_;
  Symbol written_;
  std::vector<std::vector<int>> origins_;  // By node of the lowered graph.
};

// Readers of inputs that are one value read the first of them, so that equal work is merged.
Symbol with_equal_inputs_merged(const CompileRequest& request) {
  const Symbol& graph = request.subgraph;
  std::vector<int> first_of(graph.nodes().size(), -1);
  bool any = false;
  for (int i = 0; i < std::ssize(graph.inputs()); ++i) {
    first_of[graph.inputs()[i]] = graph.inputs()[request.first_equal_input[i]];
    any |= request.first_equal_input[i] != i;
  }
  if (!any) return graph;
  std::vector<Node> nodes = graph.nodes();
  for (Node& node : nodes) {
    std::vector<Value> inputs = node.inputs();
    for (Value& input : inputs) {
      if (first_of[input.node] >= 0) input.node = first_of[input.node];
    }
    node = node.with_inputs(std::move(inputs));
  }
  return Symbol(std::move(nodes), graph.outputs())
      .infer_all(request.inputs.first(graph.inputs().size()));
}

}  // namespace

Verdict CorePartitioner::supports(const Node& node) {
  if (!node.has_specs()) {
    return Verdict::decline("its shapes are not known; give a sample for each input");
  }
  const Options& options = context().options();
  if (!node.kernel()) return takes(node, options);
  Verdict verdict = true;
  visit_lowered(
      node.has_effects(false) ? pure_form(node, false) : node,
      [&](const Node& piece) { return takes(piece, options).accepted; },
      [&](const Node& piece) {
        if (verdict.accepted) verdict = judge_lowered(*this, piece, options);
      });
  return verdict;
}

std::unique_ptr<Recipe> compile_lowered(const CorePartitioner& partitioner,
                                        const CompileRequest& request) {
  const auto takes = [&](const Node& node) {
    return partitioner.takes(node, request.options).accepted;
  };
  LoweredGraph lowered = lower(with_equal_inputs_merged(request), takes);
  std::vector<std::vector<int>> origins =
      recognize_composites(lowered, request.inputs.first(lowered.graph.inputs().size()), takes);
  for (const Node& node : lowered.graph.nodes()) {
    if (!node.is_variable() && !judge_lowered(partitioner, node, request.options).accepted)
      return nullptr;
  }
  std::unique_ptr<Recipe> recipe =
      partitioner.compile({lowered.graph, request.inputs, request.first_equal_input,
                           request.node_attrs, request.options, request.num_threads,
                           request.weights_change, request.written, lowered.origins});
  if (!recipe) return nullptr;
  return std::make_unique<LoweredRecipe>(std::move(recipe), request.written, std::move(origins));
}

}  // namespace parton
