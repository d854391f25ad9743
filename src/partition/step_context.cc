#include "partition/step_context.h"

#include <algorithm>

#include "base/error.h"
#include "graph/analysis.h"
#include "partition/stage_access.h"

namespace parton {

StepContext::StepContext(const Step& step, const BoundGraph& source, const Samples& samples,
                         const std::vector<MadeParameter>& known)
    : step_(step),
      reserved_(step.options),
      samples_(samples),
      known_(known),
      bound_{source.graph.infer(source.describe_inputs(samples.specs)), source.bindings} {
  for (std::size_t i = 0; i < source.bindings.size(); ++i) {
    bindings_.emplace(graph().node(graph().inputs()[i]).name(), source.bindings[i]);
  }
}

const Uses& StepContext::uses() const {
  if (!uses_) uses_.emplace(graph());
  return *uses_;
}

Tensor StepContext::value_of(std::string_view variable) const {
  const auto found = bindings_.find(variable);
  require(found != bindings_.end(), "the graph has no variable '{}'", variable);
  const Binding& binding = found->second;
  if (samples_.on_device) return {};
  if (binding.is_argument()) {
    ++shape_reads;  // A sample shows its shape.
    return samples_.values[binding.argument];
  }
  if (binding.cell && !binding.cell->has_value()) return {};
  read_.emplace(variable);
  return binding.weight();
}

Node StepContext::add(const std::string& name, const Tensor& value, bool is_state) {
  require(!name.empty(), "a new parameter needs a name");
  std::string unique = name;
  std::shared_ptr<Cell> cell;
  for (int suffix = 1; !cell; ++suffix) {
    const auto known = std::ranges::find(known_, unique, &MadeParameter::name);
    const bool free = !bindings_.contains(unique);
    if (free && known == known_.end()) {
      cell = std::make_shared<Cell>(unique, value.spec());
      cell->store(value);
      made_.push_back({unique, cell, is_state});
    } else if (free && known->cell->spec().shape == value.shape()) {
      cell = known->cell;
    } else {
      unique = fmt::format("{}_{}", name, suffix);
    }
  }
  bindings_.emplace(unique, Binding{.cell = cell});
  return Node::variable(unique, is_state ? Options{{state_key, true}} : Options());
}

std::any& StepContext::memory() {
  if (!memory_lock_) memory_lock_ = std::unique_lock(step_.memory->mutex);
  return step_.memory->of_stage[stage_];
}

std::optional<std::string> StepContext::excluded_by(const Node& node) const {
  const std::string* const entry = reserved_.excluding(node);
  return entry != nullptr ? std::optional(*entry) : std::nullopt;
}

void StepContext::forbid_training(std::string reason) {
  training_refusal_ = fmt::format("backend '{}' has made this block fit for prediction alone: {}",
                                  step_.backend->name(), reason);
}

void StepContext::decline(const Node& node, std::string reason) {
  report_.left_out.push_back({node.name(), node.op(), node.block(), std::move(reason)});
  if (!excluded_by(node)) unclaimed_.push_back(report_.left_out.back());
}

void StepContext::run_pass(int stage) {
  stage_ = stage;
  set_rewritten(StageAccess::new_pass(*step_.backend, stage)->run(graph(), *this));
  memory_lock_ = {};
}

void StepContext::set_partitioned(Symbol graph) {
  bound_.graph = std::move(graph);
  uses_.reset();
}

void StepContext::set_rewritten(const Symbol& rewritten) {
  require(rewritten.outputs().size() == graph().outputs().size(),
          "it returned a graph with {} outputs, expected {}", rewritten.outputs().size(),
          graph().outputs().size());
  require_known_operators(rewritten);
  SymbolBuilder builder;  // It also makes the nodes' names distinct.
  for (const int input : rewritten.inputs()) builder.reserve_name(rewritten.node(input).name());
  for (const int input : graph().inputs()) builder.reserve_name(graph().node(input).name());
  for (const Node& node : rewritten.nodes()) builder.add(node);
  const std::vector<std::string> names = rewritten.input_names();
  for (std::size_t i = 0; i < bound_.bindings.size(); ++i) {  // The signature keeps every argument.
    const Node& variable = graph().node(graph().inputs()[i]);
    if (bound_.bindings[i].is_argument() && std::ranges::count(names, variable.name()) == 0) {
      builder.add(variable);
    }
  }
  BoundGraph next{remove_dead_nodes(builder.build(rewritten.outputs())), {}};
  for (const std::string& name : next.graph.input_names()) {
    const auto found = bindings_.find(name);
    require(found != bindings_.end(),
            "it added the variable '{}' without a value; make it with add_parameter()", name);
    next.bindings.push_back(found->second);
  }
  next.graph = next.graph.infer(next.describe_inputs(samples_.specs));
  bound_ = std::move(next);
  uses_.reset();
}

StepResult StepContext::result() const {
  StepResult result{.bound = bound_, .report = report_, .made = made_};
  result.training_refusal = training_refusal_;
  std::set<std::string, std::less<>> unused = read_;
  const std::vector<bool> live = reaches_outputs(graph());
  for (const int input : graph().inputs()) {
    if (live[input]) unused.erase(graph().node(input).name());
  }
  for (const std::string& name : unused) {
    if (const std::shared_ptr<Cell>& cell = bindings_.at(name).cell) {
      result.baked.push_back({name, cell, false});
    }
  }
  return result;
}

}  // namespace parton
