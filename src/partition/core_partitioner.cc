#include "partition/core_partitioner.h"

#include <algorithm>

#include <parton/lowering.h>

#include "base/error.h"
#include "graph/analysis.h"
#include "graph/graph_key.h"
#include "graph/pure.h"
#include "partition/composites/recognize.h"
#include "tensor/lowering/graph_lowering.h"
#include "tensor/values/tensor_impl.h"

namespace parton {
namespace {

// The verdict on a node that is not lowered any further.
Verdict judge_lowered(const CorePartitioner& partitioner, const Node& node,
                      const Options& options) {
  if (reads_empty_tensor(node)) return Verdict::decline("it has no lowering for an empty tensor");
  const Verdict verdict = node.has_effects(false) ? false : partitioner.takes(node, options);
  if (verdict.accepted) return true;
  if (!is_core_operator(node.op())) return Verdict::decline("it has no lowering");
  return Verdict::decline(verdict.reason.empty() ? "the backend does not take " + node.op()
                                                 : verdict.reason);
}

// Replaces the error of a failed `core.check` by that of the user's operator. It is for recipes in
// host memory.
class CheckedExecutable final : public Executable {
 public:
  CheckedExecutable(std::unique_ptr<Executable> inner, Symbol written, const Tensors& weights)
      : inner_(std::move(inner)), written_(std::move(written)), unread_(weights) {
    for (int i = 0; i < std::ssize(unread_); ++i) {
      if (unread_[i].defined() && reads_weight(i)) unread_[i] = {};
    }
  }

  bool reads_weight(int input) const override { return inner_->reads_weight(input); }

  void launch(const Bindings& bindings) const override {
    try {
      inner_->launch(bindings);
    } catch (const InvalidValue&) {
      Tensors inputs = unread_;
      for (std::size_t i = 0; i < inputs.size(); ++i) {
        if (!inputs[i].defined()) inputs[i] = borrowed(bindings.inputs[i]);
      }
      explain_invalid_value(written_, inputs);
      throw;
    }
  }

 private:
  std::unique_ptr<Executable> inner_;
  Symbol written_;
  Tensors unread_;  // For each input, if it is a weight that a launch gets no address for.
};

class LoweredRecipe final : public Recipe {
 public:
  LoweredRecipe(std::unique_ptr<Recipe> inner, const CompileRequest& request,
                std::vector<std::vector<int>> origins, std::unique_ptr<DeviceChecks> checks)
      : inner_(std::move(inner)),
        written_(request.written),
        is_on_host_(request.device == nullptr),
        origins_(std::move(origins)),
        checks_(std::move(checks)) {}

  const DeviceChecks* checks() const { return checks_.get(); }
  std::size_t scratch_bytes() const override { return inner_->scratch_bytes(); }
  std::string serialize() const override { return inner_->serialize(); }

  // A device's check may fail after the launch.
  std::vector<Reuse> reusable_inputs() const override {
    return checks_ ? std::vector<Reuse>() : inner_->reusable_inputs();
  }

  std::unique_ptr<Executable> prepare(const Tensors& weights) const override {
    std::unique_ptr<Executable> executable = inner_->prepare(weights);
    if (!executable || !is_on_host_) return executable;
    return std::make_unique<CheckedExecutable>(std::move(executable), written_, weights);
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
  bool is_on_host_;
  std::vector<std::vector<int>> origins_;  // By node of the lowered graph.
  std::unique_ptr<DeviceChecks> checks_;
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
  const auto judge = [&](const Node& whole) {
    Verdict verdict = true;
    visit_lowered(
        whole, [&](const Node& piece) { return takes(piece, options).accepted; },
        [&](const Node& piece) {
          if (verdict.accepted) verdict = judge_lowered(*this, piece, options);
        });
    return verdict;
  };
  if (node.has_effects(false)) return judge(pure_form(node, false));
  if (takes(node, options).accepted) return judge(node);
  GraphKey key;
  key.add(node);
  key.add_all(inputs_of(node));
  const auto [known, is_new] = lowered_verdicts_.try_emplace(std::move(key).take(), false);
  if (is_new) known->second = judge(node);
  return known->second;
}

std::unique_ptr<Recipe> compile_lowered(
    const CorePartitioner& partitioner, const CompileRequest& request,
    FunctionRef<std::unique_ptr<Recipe>(const CompileRequest&)> compile) {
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
  std::unique_ptr<DeviceChecks> checks;
  if (request.device != nullptr &&
      std::ranges::count(lowered.graph.nodes(), "core.check", &Node::op) > 0) {
    checks = std::make_unique<DeviceChecks>(lowered, origins, request.written);
  }
  std::unique_ptr<Recipe> recipe =
      compile({lowered.graph, request.inputs, request.first_equal_input, request.node_attrs,
               request.options, request.num_threads, request.weights_change, request.written,
               lowered.origins, request.device});
  if (!recipe) return nullptr;
  return std::make_unique<LoweredRecipe>(std::move(recipe), request, std::move(origins),
                                         std::move(checks));
}

const DeviceChecks* device_checks_of(const Recipe& recipe) {
  const auto* const lowered = dynamic_cast<const LoweredRecipe*>(&recipe);
  return lowered != nullptr ? lowered->checks() : nullptr;
}

}  // namespace parton
