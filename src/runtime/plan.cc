#include "runtime/plan.h"

#include <algorithm>

#include <parton/memory.h>
#include <parton/rewrite.h>

#include "base/counters.h"
#include "base/error.h"
#include "graph/analysis.h"
#include "graph/checks.h"
#include "graph/splice.h"
#include "partition/devices.h"
#include "partition/recipes.h"
#include "runtime/reuse.h"
#include "runtime/schedule.h"
#include "tensor/lowering/node_lowering.h"
#include "tensor/values/tensor_impl.h"

namespace parton {
namespace {

using Kind = Plan::Buffer::Kind;
using Operands = std::vector<Plan::Operand>;

// Turns a graph into a flat list of tasks. A subgraph without a recipe is replaced by its body.
class PlanBuilder {
 public:
  explicit PlanBuilder(const PlanRequest& request)
      : flags_(request.flags), training_(request.training), has_backend_(flags_.counts_fallbacks) {
    const BoundGraph& bound = request.bound;
    const auto [graph, effects] =
        make_pure(bound.graph.infer_all(bound.describe_inputs(request.arguments)), training_);
    plan_.num_threads = request.num_threads;
    plan_.effects = effects;
    Operands inputs;
    for (int i = 0; i < std::ssize(bound.bindings); ++i) {
      const Binding& binding = bound.bindings[i];
      inputs.push_back(add_buffer(binding.is_weight() ? Kind::weight : Kind::argument,
                                  graph.spec_of({graph.inputs()[i]})));
      plan_.buffers.back().binding = i;
      plan_.buffers.back().argument = binding.argument;
    }
    while (inputs.size() < graph.inputs().size()) {
      plan_.keys.push_back(inputs.emplace_back(add_buffer(Kind::key, key_spec())).buffer);
    }
    plan_.outputs = add_graph(graph, inputs);
    for (const Plan::Operand& output : plan_.outputs) {
      Kind& kind = plan_.buffers[output.buffer].kind;
      if (kind == Kind::temporary) kind = Kind::result;
    }
    for (const Plan::Task& task : plan_.tasks) {
      if (has_backend_ && !task.recipe && !is_check(task.node)) {
        ++plan_.fallbacks[&counters.fallbacks[task.node.written_op()]];
      }
    }
  }

  Plan take() && { return std::move(plan_); }

 private:
  Plan::Operand add_buffer(Kind kind, const TensorSpec& spec) {
    plan_.buffers.push_back({kind, spec.num_bytes()});
    return {static_cast<int>(plan_.buffers.size()) - 1, spec};
  }

  Operands add_graph(const Symbol& graph, const Operands& inputs) {
    std::vector<Operands> values;
    values.reserve(graph.nodes().size());

    std::size_t next_input = 0;
    for (const Node& node : graph.nodes()) {
      if (node.is_variable()) {
        values.push_back({inputs[next_input++]});
        continue;
      }
      Plan::Task task{.node = node,
                      .operands = outputs_at(values, node.inputs()),
                      .training = node.invocation().training.value_or(training_)};
      values.push_back(gives_shape_values(node) ? add_literals(node)
                       : node.kernel()          ? add_operator(std::move(task))
                                                : add_subgraph(std::move(task)));
    }
    return outputs_at(values, graph.outputs());
  }

  Operands add_literals(const Node& node) {
    Operands outputs;
    for (const TensorSpec& spec : node.output_specs()) {
      const ShapeValue& value = node.output_value(static_cast<int>(outputs.size()));
      outputs.push_back(add_buffer(Kind::literal, spec));
      if (value)
        plan_.buffers.back().literal = converted(Tensor::from(*value, spec.shape), spec.dtype);
    }
    return outputs;
  }

  Operands add_operator(Plan::Task task) {
    const Node& node = task.node;
    if (node.kernel()->behavior(task.training).passes_input) {
      return {{task.operands[0].buffer, node.output_specs()[0]}};
    }
    if (node.is_constant()) return add_fold(std::move(task));
    if (dynamic_cast<const LoweredOperator*>(node.kernel().get()) != nullptr) {
      return add_pieces(task);
    }
    const std::size_t scratch =
        node.kernel()->scratch_bytes(node.input_specs(), node.output_specs(), plan_.num_threads);
    return add_task(std::move(task), scratch);
  }

  // An operator without a kernel runs as its lowering, whose pieces still bear its name.
  Operands add_pieces(const Plan::Task& task) {
    const Node& node = task.node;
    const std::vector<GraphInput> inputs = inputs_of(node);
    const std::optional<Symbol> lowering = lowering_of(*node.kernel(), inputs, task.training);
    if (!lowering) fail("{}: it has neither a kernel nor a lowering", node.op());
    Invocation invocation = node.invocation();
    if (invocation.op == nullptr) invocation.op = &node.kernel()->schema();
    std::vector<Node> pieces = lowering->nodes();
    for (Node& piece : pieces) {
      if (piece.is_variable()) continue;
      piece = Node::apply(piece.kernel(), node.name(), piece.inputs(), node.block(), invocation)
                  .with_sequence(node.sequence());
    }
    return add_graph(Symbol(std::move(pieces), lowering->outputs()).infer_all(inputs),
                     task.operands);
  }

  Operands add_subgraph(Plan::Task task) {
    const Node& node = task.node;
    has_backend_ |= !node.subgraph()->backend.empty();
    // The host could fold a device's weights only by downloading them.
    task.device = device_of(node);
    if (!node.is_constant() || task.device != nullptr) {
      task.recipe = recipe_for(node, plan_.num_threads);
    }
    if (task.recipe && node.is_constant()) return add_fold(std::move(task));
    if (task.recipe) {
      const std::size_t scratch = task.device != nullptr ? 0 : task.recipe->scratch_bytes();
      return add_task(std::move(task), scratch);
    }
    const Symbol body = inferred_body(node);
    if (plan_.strict_violation.empty() && !node.is_constant() &&
        std::ranges::none_of(body.nodes(), reads_empty_tensor)) {
      plan_.strict_violation = flags_.strict_violation(
          node, node.subgraph()->had_effects
                    ? "in this mode it draws random numbers or updates states"
                    : "compile() gave no recipe for these shapes");
    }
    return add_graph(body, task.operands);
  }

  Operands add_outputs(Plan::Task& task, Kind kind) {
    Operands outputs;
    for (const TensorSpec& spec : task.node.output_specs()) {
      outputs.push_back(add_buffer(kind, spec));
    }
    task.operands.insert(task.operands.end(), outputs.begin(), outputs.end());
    return outputs;
  }

  Operands add_fold(Plan::Task task) {
    Operands outputs = add_outputs(task, Kind::folded);
    plan_.folds.push_back(std::move(task));
    return outputs;
  }

  Operands add_task(Plan::Task task, std::size_t scratch_bytes) {
    Operands outputs = add_outputs(task, Kind::temporary);
    for (const Plan::Operand& output : outputs) plan_.buffers[output.buffer].writer = task.device;
    for (const Plan::Operand& operand : task.operands) {
      Plan::Buffer& buffer = plan_.buffers[operand.buffer];
      buffer.meets_device |= task.device != nullptr;
      task.downloads |= task.device == nullptr && buffer.writer != nullptr;
    }
    if (scratch_bytes > 0) {
      task.scratch =
          add_buffer(Kind::temporary, {{static_cast<std::int64_t>(scratch_bytes)}, DType::uint8})
              .buffer;
    }
    task.flops = flops_of(task.node);
    plan_.tasks.push_back(std::move(task));
    return outputs;
  }

  const ExecutorFlags& flags_;
  const bool training_;
  bool has_backend_;
  Plan plan_;
};

// Segments that run side by side get the same time step, so they never share memory.
void lay_out_arena(Plan& plan) {
  std::vector<BufferLifetime> lifetimes(plan.buffers.size());
  const auto touch = [&](int buffer, int time) {
    if (buffer < 0 || !plan.buffers[buffer].is_in_arena()) return;
    BufferLifetime& lifetime = lifetimes[buffer];
    lifetime = {plan.buffers[buffer].bytes, lifetime.first == 0 ? time : lifetime.first, time};
  };
  int time = 1;
  for (const int key : plan.keys) touch(key, time);
  for (const Plan::Wave& wave : plan.waves) {
    ++time;
    for (const Plan::Segment& segment : wave) {
      for (const int index : segment) {
        if (wave.size() == 1) ++time;
        for (const Plan::Operand& operand : plan.tasks[index].operands) touch(operand.buffer, time);
        touch(plan.tasks[index].scratch, time);
      }
    }
  }
  const ArenaLayout layout = plan_arena(lifetimes);
  for (std::size_t i = 0; i < plan.buffers.size(); ++i) plan.buffers[i].offset = layout.offsets[i];
  plan.arena_bytes = layout.bytes;
}

// Finds each device buffer's last use. Releasing it there lets a later task reuse it, as the arena
// does on the host.
void plan_releases(Plan& plan) {
  std::vector<bool> is_needed_later(plan.buffers.size());
  plan.released.resize(plan.waves.size());
  for (std::size_t wave = plan.waves.size(); wave-- > 0;) {
    for (const Plan::Segment& segment : plan.waves[wave]) {
      for (const int task : segment) {
        for (const auto& [index, spec] : plan.tasks[task].operands) {
          const Plan::Buffer& buffer = plan.buffers[index];
          if (!buffer.is_transient() || !buffer.meets_device || is_needed_later[index]) continue;
          is_needed_later[index] = true;
          plan.released[wave].push_back(index);
        }
      }
    }
  }
}

}  // namespace

bool Plan::uses_a_device() const {
  return std::ranges::any_of(tasks, &Task::device) || std::ranges::any_of(folds, &Task::device);
}

Plan make_plan(const PlanRequest& request) {
  Plan plan = PlanBuilder(request).take();
  plan.waves = schedule_waves(plan, request.flags.forward_bulk_size);
  reuse_inputs(plan);
  lay_out_arena(plan);
  if (plan.uses_a_device()) plan_releases(plan);
  return plan;
}

}  // namespace parton
