#include "runtime/plan.h"

#include <algorithm>

#include <parton/memory.h>
#include <parton/rewrite.h>

#include "base/counters.h"
#include "base/error.h"
#include "graph/analysis.h"
#include "graph/checks.h"
#include "partition/recipes.h"
#include "runtime/schedule.h"
#include "tensor/lowering/node_lowering.h"

namespace parton {
namespace {

using Kind = Plan::Buffer::Kind;
using Operands = std::vector<Plan::Operand>;

// Turns a graph into a flat list of tasks. A subgraph without a recipe is replaced by its body.
class Lowering {
 public:
  explicit Lowering(const PlanRequest& request)
      : bindings_(request.bound.bindings),
        strict_backends_(request.strict_backends),
        has_backend_(request.on_device) {
    plan_.training = request.training;
    plan_.num_threads = request.num_threads;
    const Symbol graph =
        request.bound.graph.infer_all(request.bound.describe_inputs(request.arguments));
    Operands inputs;
    for (int i = 0; i < std::ssize(bindings_); ++i) {
      const Binding& binding = bindings_[i];
      const TensorSpec& spec = graph.spec_of({graph.inputs()[i]});
      inputs.push_back(binding.is_weight() ? add_buffer(Kind::weight, spec, i)
                                           : add_buffer(Kind::argument, spec, binding.argument));
    }
    plan_.outputs = lower(graph, inputs, 0);
    for (const Plan::Operand& output : plan_.outputs) {
      Kind& kind = plan_.buffers[output.buffer].kind;
      if (kind == Kind::temporary) kind = Kind::result;
    }
    order_effects();
    for (const Plan::Task& task : plan_.tasks) {
      if (has_backend_ && !task.recipe && !is_check(task.node)) {
        ++plan_.fallbacks[&counters.fallbacks[op_as_written(task.node)]];
      }
    }
  }

  Plan take() && { return std::move(plan_); }

 private:
  Plan::Operand add_buffer(Kind kind, const TensorSpec& spec, int index = -1) {
    plan_.buffers.push_back({kind, index, spec.num_bytes()});
    return {static_cast<int>(plan_.buffers.size()) - 1, spec};
  }

  // Nodes that no block traced take their place in the program from the node that holds them.
  Operands lower(const Symbol& graph, const Operands& inputs, int outer_sequence) {
    std::vector<Operands> values;
    values.reserve(graph.nodes().size());
    const auto gather = [&](const std::vector<Value>& list) {
      Operands operands;
      operands.reserve(list.size());
      for (const Value value : list) operands.push_back(values[value.node][value.output]);
      return operands;
    };
    std::size_t next_input = 0;
    for (const Node& node : graph.nodes()) {
      if (node.is_variable()) {
        values.push_back({inputs[next_input++]});
        continue;
      }
      const int sequence = node.sequence() > 0 ? node.sequence() : outer_sequence;
      Plan::Task task{.node = node.with_sequence(sequence), .operands = gather(node.inputs())};
      values.push_back(node.kernel() ? lower_operator(std::move(task))
                                     : lower_subgraph(std::move(task)));
    }
    return gather(graph.outputs());
  }

  Operands lower_operator(Plan::Task task) {
    const Node& node = task.node;
    const Behavior behavior = node.kernel()->behavior(plan_.training);
    if (behavior.passes_input) return {{task.operands[0].buffer, node.output_specs()[0]}};
    if (!node.is_constant() && !node.has_effects(plan_.training) &&
        dynamic_cast<const LoweredOperator*>(node.kernel().get()) != nullptr) {
      return lower_pieces(task);
    }
    Operands outputs = add_outputs(task, node.is_constant() ? Kind::folded : Kind::temporary);
    if (node.is_constant()) {
      plan_.folds.push_back(std::move(task));
      return outputs;
    }
    for (const int state : behavior.updates_state ? node.state_inputs() : std::vector<int>()) {
      task.operands.push_back(add_buffer(Kind::result, node.input_specs()[state]));
    }
    const std::size_t scratch =
        node.kernel()->scratch_bytes(node.input_specs(), node.output_specs(), plan_.num_threads);
    add_task(std::move(task), scratch);
    return outputs;
  }

  // An operator without a kernel runs as its lowering, whose pieces still bear its name.
  Operands lower_pieces(const Plan::Task& task) {
    const Node& node = task.node;
    const std::vector<GraphInput> inputs = inputs_of(node);
    const std::optional<Symbol> lowering = lowering_of(*node.kernel(), inputs, plan_.training);
    if (!lowering) fail("{}: it has neither a kernel nor a lowering", node.op());
    std::vector<Node> pieces = lowering->nodes();
    for (Node& piece : pieces) {
      if (piece.is_variable()) continue;
      piece = piece.with_name(node.name())
                  .with_block(node.block())
                  .with_attrs({{written_op_key, op_as_written(node)}})
                  .with_sequence(node.sequence());
    }
    return lower(Symbol(std::move(pieces), lowering->outputs()).infer_all(inputs), task.operands,
                 node.sequence());
  }

  // Recipes compute pure functions, so dropout and BatchNorm train through the body.
  Operands lower_subgraph(Plan::Task task) {
    const Node& node = task.node;
    has_backend_ |= !node.subgraph()->backend.empty();
    if (!node.has_effects(plan_.training) && !node.is_constant()) {
      task.recipe = recipe_for(node, plan_.num_threads);
    }
    if (!task.recipe) {
      const Symbol body = inferred_body(node);
      if (plan_.strict_violation.empty() && !node.is_constant() &&
          std::ranges::none_of(body.nodes(), reads_empty_tensor)) {
        plan_.strict_violation =
            strict_violation(node, strict_backends_,
                             node.has_effects(plan_.training)
                                 ? "in this mode it draws random numbers or updates states"
                                 : "compile() gave no recipe for these shapes");
      }
      return lower(body, task.operands, node.sequence());
    }
    Operands outputs = add_outputs(task, Kind::temporary);
    const std::size_t scratch = task.recipe->scratch_bytes();
    add_task(std::move(task), scratch);
    return outputs;
  }

  Operands add_outputs(Plan::Task& task, Kind kind) {
    Operands outputs;
    for (const TensorSpec& spec : task.node.output_specs()) {
      outputs.push_back(add_buffer(kind, spec));
    }
    task.operands.insert(task.operands.end(), outputs.begin(), outputs.end());
    return outputs;
  }

  void add_task(Plan::Task task, std::size_t scratch_bytes) {
    if (scratch_bytes > 0) {
      task.scratch =
          add_buffer(Kind::temporary, {{static_cast<std::int64_t>(scratch_bytes)}, DType::uint8})
              .buffer;
    }
    task.flops = flops_of(task.node);
    task.training = task.node.attrs().get(training_key, plan_.training);
    plan_.tasks.push_back(std::move(task));
  }

  void order_effects() {
    std::vector<Plan::Task*> tasks;
    for (Plan::Task& task : plan_.tasks) {
      if (task.node.has_effects(plan_.training)) tasks.push_back(&task);
    }
    std::ranges::stable_sort(tasks, {},
                             [](const Plan::Task* task) { return task->node.sequence(); });
    for (Plan::Task* task : tasks) {
      const Behavior behavior = task->node.kernel()->behavior(plan_.training);
      if (behavior.random) task->random_draw = plan_.random_draws++;
      const auto observed = task->writes().subspan(task->node.num_outputs());
      for (std::size_t i = 0; i < observed.size(); ++i) {
        const Plan::Buffer& state =
            plan_.buffers[task->operands[task->node.state_inputs()[i]].buffer];
        if (state.kind != Kind::weight || !bindings_[state.index].cell) continue;
        plan_.state_updates.push_back(
            {bindings_[state.index].cell, observed[i], behavior.state_momentum});
      }
    }
  }

  const std::vector<Binding>& bindings_;
  const std::vector<std::string>& strict_backends_;
  bool has_backend_;
  Plan plan_;
};

// Segments that run side by side share one moment, so they never share memory.
void lay_out_arena(Plan& plan) {
  std::vector<BufferLifetime> lifetimes(plan.buffers.size());
  const auto touch = [&](int buffer, int time) {
    if (buffer < 0 || plan.buffers[buffer].kind != Kind::temporary) return;
    BufferLifetime& lifetime = lifetimes[buffer];
    lifetime = {plan.buffers[buffer].bytes, lifetime.first == 0 ? time : lifetime.first, time};
  };
  int time = 0;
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

}  // namespace

std::string strict_violation(const Node& node, const std::vector<std::string>& strict_backends,
                             std::string_view reason) {
  const Subgraph* const subgraph = node.subgraph();
  if (subgraph == nullptr || std::ranges::count(strict_backends, subgraph->backend) == 0) return "";
  return fmt::format("backend '{}': strict: subgraph '{}' would run on the default kernels: {}",
                     subgraph->backend, node.name(), reason);
}

Plan make_plan(const PlanRequest& request) {
  Plan plan = Lowering(request).take();
  plan.waves = schedule_waves(plan, request.bulk_size);
  lay_out_arena(plan);
  return plan;
}

}  // namespace parton
