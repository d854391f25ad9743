#include "partition/step.h"

#include <algorithm>
#include <numeric>

#include "base/error.h"
#include "graph/analysis.h"
#include "graph/control.h"
#include "graph/graph_key.h"
#include "partition/backend_options.h"
#include "partition/devices.h"
#include "partition/loans.h"
#include "partition/stage_access.h"
#include "partition/step_context.h"
#include "partition/step_report.h"
#include "partition/verify.h"
#include "tensor/tracing/trace.h"
#include "tensor/values/tensor_impl.h"

namespace parton {
namespace {

void warn_of_idle_exclusions(const Symbol& graph, ReservedOptions reserved) {
  for (const std::string& entry : std::exchange(reserved.exclude, {})) {
    reserved.exclude = {entry};
    bool is_used = find_operator(entry) != nullptr;
    visit_with_bodies(graph, [&](const Node& node, double /*runs*/) {
      is_used = is_used || reserved.excluding(node) != nullptr;
    });
    if (is_used) continue;
    warn(fmt::format("exclude: '{}' is neither an operator nor a block or node of the graph",
                     entry));
  }
}

std::string structure_of(const Symbol& graph) {
  GraphKey key;
  key.add(graph);
  return std::move(key).take();
}

std::vector<ShapeVerdicts> run_stages(const Step& step, const Samples& samples,
                                      StepContext& context, Reasons& reasons,
                                      const CarveMode& mode) {
  const Backend& backend = *step.backend;
  std::vector<ShapeVerdicts> verdicts;
  for (int stage = 0; stage < StageAccess::count(backend); ++stage) {
    if (StageAccess::is_partitioner(backend, stage)) {
      Carving carving = carve(backend, stage, context, reasons, mode);
      if (carving.read_shapes && !mode.derived) {
        verdicts.push_back({samples.specs, step, stage, mode, context.bound(),
                            structure_of(carving.graph), carving});
      }
      context.set_partitioned(std::move(carving.graph));
    } else if (!mode.derived) {
      with_context([&] { return fmt::format("the graph pass at stage {}", stage); },
                   [&] { context.run_pass(stage); });
    }
  }
  const ReservedOptions reserved(step.options);
  if (!reserved.strict) return verdicts;
  if (StageAccess::has_passes_alone(backend)) {
    require_none_left(context.unclaimed(), "unchanged");
  } else if (require_all_claimed(context.graph(), reserved, reasons).for_empty_tensors) {
    verdicts.push_back({samples.specs, step});
  }
  return verdicts;
}

bool is_permutation_of_axes(const Shape& axes, int rank) {
  std::vector<std::int64_t> all(rank);
  std::iota(all.begin(), all.end(), 0);
  return std::is_permutation(axes.begin(), axes.end(), all.begin(), all.end());
}

template <class Work>
auto within_step(const Step& step, const Work& work) {
  return with_context([&] { return fmt::format("backend '{}'", step.backend->name()); }, work);
}

}  // namespace

Step::Step(std::string_view backend_name, const Options& kwargs) : options(kwargs) {
  memory->lent = take_loans(kwargs);
  const DeviceName name(backend_name);
  backend = &find_backend(name.backend);
  if (name.index) {
    require(backend->has_own_memory(),
            "there is no device '{}': backend '{}' runs in the host's memory, and has no numbered "
            "devices",
            backend_name, name.backend);
    require(options.get(device_option, *name.index) == *name.index,
            "'{}' names another device than the option {}={}", backend_name, device_option,
            options.get(device_option, ""));
    options.set(device_option, *name.index);
  }
  check_options(*backend, options);
  options = with_defaults(*backend, options);
  device = chosen_device(*backend, options);
}

std::vector<std::string> strict_backends(const std::vector<Step>& steps) {
  std::vector<std::string> names;
  for (const Step& step : steps) {
    if (ReservedOptions(step.options).strict) names.push_back(step.backend->name());
  }
  return names;
}

bool ShapeVerdicts::hold_for(const Samples& samples) const {
  if (samples.specs == specs) return true;
  if (outcome.empty()) return false;
  const TracePause eager;
  const std::vector<MadeParameter> none;
  const StepContext context(step, given, samples, none);
  const auto is_alike = [&] { return selects_alike(*step.backend, stage, context, mode, carving); };
  if (carving.labels && within_step(step, is_alike)) return true;
  Reasons reasons;
  const Carving again =
      within_step(step, [&] { return carve(*step.backend, stage, context, reasons, mode); });
  return structure_of(again.graph) == outcome;
}

BoundGraph carve_derived(const Step& step, const BoundGraph& derived,
                         const TensorSpecs& arguments) {
  const TracePause eager;
  const Samples samples{arguments, Tensors(arguments.size())};
  const std::vector<MadeParameter> none;
  StepContext context(step, derived, samples, none);
  Reasons reasons;
  within_step(step, [&] {
    run_stages(step, samples, context, reasons, {.derived = true, .weights_change = true});
  });
  return context.bound();
}

std::vector<Shape> saved_layouts(const Step& step, const Symbol& forward,
                                 const std::vector<Value>& saved) {
  const TracePause eager;
  std::vector<Shape> layouts(saved.size());
  const auto ask = [&](const Partitioner& partitioner) {
    const std::vector<Shape> answers = partitioner.saved_layouts(forward, saved, step.options);
    require(answers.size() <= saved.size(), "it gave {} layouts for {} values", answers.size(),
            saved.size());
    for (std::size_t i = 0; i < answers.size(); ++i) {
      if (answers[i].rank() == 0) continue;
      const Shape& shape = forward.spec_of(saved[i]).shape;
      require(is_permutation_of_axes(answers[i], shape.rank()),
              "it gave {} for '{}' of shape {}, but must list each axis once", answers[i],
              forward.name_of(saved[i]), shape);
      if (layouts[i].rank() == 0) layouts[i] = answers[i];
    }
  };
  for (int stage = 0; stage < StageAccess::count(*step.backend); ++stage) {
    if (!StageAccess::is_partitioner(*step.backend, stage)) continue;
    with_context([&] { return fmt::format("backend '{}': saved_layouts()", step.backend->name()); },
                 [&] { ask(*StageAccess::new_partitioner(*step.backend, stage)); });
  }
  return layouts;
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
  within_step(step, [&] { verify_subgraphs(carved, {specs_of(arguments), arguments}, names); });
}

StepResult apply_step(const Step& step, const BoundGraph& source, const Samples& samples,
                      const std::vector<MadeParameter>& known) {
  const TracePause eager;
  const ReservedOptions reserved(step.options);
  StepContext context(step, source, samples, known);
  if (!samples.on_device) warn_of_idle_exclusions(source.graph, reserved);

  const bool trains = was_invoked_for_training(source.graph);
  Reasons reasons;
  std::vector<ShapeVerdicts> verdicts = within_step(step, [&] {
    return run_stages(step, samples, context, reasons,
                      {.on_device = samples.on_device, .weights_change = trains});
  });
  NameSet fresh = subgraph_names(context.graph());
  for (const std::string& name : subgraph_names(source.graph)) fresh.erase(name);

  StepResult result = context.result();
  result.verdicts = std::move(verdicts);
  const bool has_passes_alone = StageAccess::has_passes_alone(*step.backend);
  const bool passes_report = !result.report.rewritten.empty() || !result.report.left_out.empty() ||
                             !result.report.notes.empty();
  if (!has_passes_alone || !passes_report) {
    describe_carving(result.report, context.graph(), fresh, reasons);
  }
  result.report.backend = step.backend->name();
  for (const MadeParameter& made : result.made) result.report.added_parameters.push_back(made.name);
  if (reserved.verify && !(has_passes_alone && fresh.empty())) {
    within_step(step, [&] { verify_subgraphs(result.bound, samples, fresh); });
  }
  if (!samples.on_device) {
    const std::lock_guard lock(step.memory->mutex);
    step.memory->lent.clear();
  }
  return result;
}

}  // namespace parton
