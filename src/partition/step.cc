#include "partition/step.h"

#include <algorithm>
#include <unordered_set>

#include <parton/ops.h>
#include <parton/random.h>
#include <parton/rewrite.h>
#include <parton/threads.h>

#include "base/error.h"
#include "graph/analysis.h"
#include "graph/checks.h"
#include "partition/backend_options.h"
#include "partition/carve.h"
#include "partition/recipes.h"
#include "partition/stage_access.h"
#include "partition/step_context.h"
#include "partition/verify.h"
#include "tensor/dispatch/random_keys.h"
#include "tensor/tracing/trace.h"

namespace parton {
namespace {

using NameSet = std::unordered_set<std::string>;

NameSet subgraph_names(const Symbol& graph) {
  NameSet names;
  for (const Node& node : graph.nodes()) {
    if (node.subgraph() != nullptr) names.insert(node.name());
  }
  return names;
}

void warn_of_idle_exclusions(const Symbol& graph, ReservedOptions reserved) {
  for (const std::string& entry : std::exchange(reserved.exclude, {})) {
    reserved.exclude = {entry};
    const auto covered = [&](const Node& node) {
      return !node.is_variable() && reserved.excluding(node) != nullptr;
    };
    if (find_operator(entry) == nullptr && std::ranges::none_of(graph.nodes(), covered)) {
      warn(fmt::format("exclude: '{}' is neither an operator nor a block or node of the graph",
                       entry));
    }
  }
}

void run_stages(const Backend& backend, StepContext& context, Reasons& reasons,
                const CarveMode& mode) {
  for (int stage = 0; stage < StageAccess::count(backend); ++stage) {
    if (StageAccess::is_partitioner(backend, stage)) {
      context.set_partitioned(carve(backend, stage, context, reasons, mode));
      continue;
    }
    with_context([&] { return fmt::format("the graph pass at stage {}", stage); },
                 [&] {
                   context.set_rewritten(
                       StageAccess::new_pass(backend, stage)->run(context.graph(), context));
                 });
  }
}

PartitionReport::SubgraphEntry describe_subgraph(const Node& node) {
  PartitionReport::SubgraphEntry entry{.name = node.name(),
                                       .nodes = {},
                                       .num_inputs = static_cast<int>(node.inputs().size()),
                                       .num_outputs = node.num_outputs()};
  for (const Node& inner : node.subgraph()->body.nodes()) {
    if (!inner.is_variable()) entry.nodes.push_back({inner.name(), inner.op(), inner.block()});
  }
  if (node.has_specs() && !node.has_effects(false)) {
    if (const auto recipe = recipe_for(node, num_threads())) {
      for (KernelInfo& kernel : recipe->kernels()) {
        entry.kernels.push_back(std::move(kernel.algorithm));
      }
    }
  }
  return entry;
}

PartitionReport make_report(const Symbol& graph, const NameSet& fresh, Reasons& reasons) {
  PartitionReport report;
  double total = 0;
  for (const Node& node : graph.nodes()) {
    if (node.is_variable()) continue;
    const double flops = flops_of(node);
    total += flops;
    if (fresh.contains(node.name())) {
      report.subgraphs.push_back(describe_subgraph(node));
      report.subgraphs.back().share = flops;
      continue;
    }
    std::string reason = node.subgraph() != nullptr ? "it is a subgraph from an earlier step"
                                                    : std::move(reasons[node.name()]);
    if (reason.empty()) reason = "no partitioner was asked about it";
    report.left_out.push_back({node.name(), node.op(), node.block(), std::move(reason)});
  }
  for (auto& subgraph : report.subgraphs) subgraph.share = total > 0 ? subgraph.share / total : 0;
  return report;
}

// What was excluded on purpose, what no call has to compute, and the checks of inputs may stay out.
// So may the work on an empty batch, where other shapes get a partition of their own.
void require_all_claimed(const Symbol& graph, const ReservedOptions& reserved, bool for_one_shape,
                         Reasons& reasons) {
  constexpr std::size_t most_listed = 8;
  const std::vector<bool> live = reaches_outputs(graph);
  std::vector<std::string> listed;
  std::size_t count = 0;
  for (const Node& node : graph.nodes()) {
    if (node.is_variable() || node.subgraph() != nullptr || node.is_constant() ||
        !live[node.index()] || reserved.excluding(node) != nullptr || is_check(node) ||
        (for_one_shape && reads_empty_tensor(node))) {
      continue;
    }
    if (++count <= most_listed) {
      listed.push_back(
          fmt::format("'{}' ({}: {})", node.name(), op_as_written(node), reasons[node.name()]));
    }
  }
  require(count == 0, "strict: {} {} left outside the subgraphs: {}{}", count,
          count == 1 ? "node was" : "nodes were", join(listed), count > most_listed ? ", ..." : "");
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

// Where only an argument's spec is known, seeded values stand in, or ones for labels and masks.
Tensors values_to_verify(const BoundGraph& bound, const Samples& samples) {
  const PrivateRandomStream own_numbers(0);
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

std::string context_of(const Step& step) {
  return fmt::format("backend '{}'", step.backend->name());
}

}  // namespace

Step::Step(std::string_view backend_name, const Options& kwargs)
    : backend(&find_backend(backend_name)) {
  check_options(*backend, kwargs);
  options = with_defaults(*backend, kwargs);
}

std::vector<std::string> strict_backends(const std::vector<Step>& steps) {
  std::vector<std::string> names;
  for (const Step& step : steps) {
    if (ReservedOptions(step.options).strict) names.push_back(step.backend->name());
  }
  return names;
}

BoundGraph carve_derived(const Step& step, const BoundGraph& derived, const TensorSpecs& arguments,
                         bool training) {
  const TracePause eager;
  const ReservedOptions reserved(step.options);
  const Samples samples{arguments, Tensors(arguments.size())};
  const std::vector<MadeParameter> none;
  StepContext context(step, derived, samples, none);
  const auto run_partitioners = [&] {
    Reasons reasons;
    for (int stage = 0; stage < StageAccess::count(*step.backend); ++stage) {
      if (!StageAccess::is_partitioner(*step.backend, stage)) continue;
      context.set_partitioned(
          carve(*step.backend, stage, context, reasons,
                {.training = training, .exportable = false, .weights_change = true}));
    }
    if (reserved.strict) require_all_claimed(context.graph(), reserved, true, reasons);
  };
  with_context([&] { return context_of(step); }, run_partitioners);
  return context.result().bound;
}

void verify_derived(const Step& step, const BoundGraph& carved, const Tensors& arguments) {
  if (!ReservedOptions(step.options).verify) return;
  const TracePause eager;
  NameSet names;
  for (const Node& node : carved.graph.nodes()) {
    if (node.subgraph() != nullptr && node.subgraph()->backend == step.backend->name()) {
      names.insert(node.name());
    }
  }
  with_context([&] { return context_of(step) + ": verify"; },
               [&] { verify_subgraphs(carved.graph, carved.handles(arguments), names); });
}

StepResult apply_step(const Step& step, const BoundGraph& source, const Samples& samples,
                      const std::vector<MadeParameter>& known) {
  const TracePause eager;
  const ReservedOptions reserved(step.options);
  const auto backend = [&] { return context_of(step); };
  StepContext context(step, source, samples, known);
  if (!samples.on_device) warn_of_idle_exclusions(source.graph, reserved);

  Reasons reasons;
  with_context(backend, [&] {
    const bool trains =
        samples.on_device && std::ranges::any_of(source.graph.nodes(), [](const Node& node) {
          return node.attrs().get(training_key, false) || node.attrs().get(backward_key, false);
        });
    run_stages(*step.backend, context, reasons,
               {.exportable = !samples.on_device, .weights_change = trains});
    if (reserved.strict) {
      require_all_claimed(context.graph(), reserved, samples.on_device, reasons);
    }
  });
  NameSet fresh = subgraph_names(context.graph());
  for (const std::string& name : subgraph_names(source.graph)) fresh.erase(name);

  StepResult result = context.result();
  result.report = make_report(context.graph(), fresh, reasons);
  result.report.backend = step.backend->name();
  for (const MadeParameter& made : result.made) result.report.added_parameters.push_back(made.name);
  if (reserved.verify) {
    with_context(
        [&] { return backend() + ": verify"; },
        [&] { verify_subgraphs(context.graph(), values_to_verify(result.bound, samples), fresh); });
  }
  return result;
}

}  // namespace parton
