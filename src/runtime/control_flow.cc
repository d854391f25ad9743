// Control flow as plain loops, and its recording into a trace.
#include "runtime/control_flow.h"

#include <algorithm>

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <parton/ops.h>

#include "base/error.h"
#include "graph/control.h"
#include "graph/shape_rule.h"
#include "tensor/lazy/pending.h"
#include "tensor/tracing/trace.h"
#include "tensor/values/tensor_impl.h"

namespace parton {
namespace {

using LoopStep = FunctionRef<LoopResult(const Tensors&)>;

template <class List>
List joined(List first, const List& second) {
  first.insert(first.end(), second.begin(), second.end());
  return first;
}

// Gathers the outputs of a loop's steps.
class Stacks {
 public:
  explicit Stacks(Tensors states) : states_(std::move(states)) {}

  const Tensors& states() const { return states_; }

  void add(LoopResult step) {
    check_states(specs_of(states_), specs_of(step.states));
    states_ = std::move(step.states);
    if (steps_++ == 0) expect(specs_of(step.outputs));
    require(specs_of(step.outputs) == specs_,
            "step {} of the loop gave other shapes or types than "
            "the first, so they cannot be stacked",
            steps_ - 1);
    for (std::size_t i = 0; i < rows_.size(); ++i)
      rows_[i].push_back(expand_dims(step.outputs[i], 0));
  }

  void expect(TensorSpecs specs) {
    specs_ = std::move(specs);
    rows_.resize(specs_.size());
  }

  LoopResult finish(std::int64_t count) && {
    Tensors outputs;
    for (std::size_t i = 0; i < rows_.size(); ++i) {
      const TensorSpec padding = stack_of(specs_[i], count - steps_);
      if (count > steps_) rows_[i].push_back(zeros(padding.shape, padding.dtype));
      outputs.push_back(concat(rows_[i], 0));
    }
    return {std::move(outputs), std::move(states_)};
  }

 private:
  Tensors states_;
  TensorSpecs specs_;
  std::vector<Tensors> rows_;
  std::int64_t steps_ = 0;
};

// For a loop that never ran.
TensorSpecs outputs_of_a_step(LoopStep step, const Tensors& states) {
  Trace trace;
  Tensors stand_ins;
  for (const Tensor& state : states)
    stand_ins.push_back(trace.add_argument("state", spec_of(state)));
  return specs_of(step(stand_ins).outputs);
}

// Traces the functions of one construct, and then puts its node in their place.
class Construct {
 public:
  explicit Construct(Trace& trace) : trace_(trace) {}

  // Adds an input of the node, and returns what stands for it, or for an item of it, in a function.
  Tensor add_input(const Tensor& tensor, const TensorSpec& seen_as) {
    inputs_.push_back(trace_.value_of(tensor));
    Tensor stand_in = trace_.add_stand_in(tensor, seen_as);
    stand_ins_.push_back(stand_in);
    return stand_in;
  }

  // Returns, for each input of the function's graph, which of the node's inputs it is. MXNet wants
  // every input of a loop used by its step, so unused ones become outputs that nobody reads.
  Locations add_graph(FunctionRef<LoopResult()> function, bool is_step) {
    const int first = trace_.size();
    result_ = function();
    Tensors outputs = result_.outputs;
    for (std::size_t i = 0; is_step && i < stand_ins_.size(); ++i) {
      if (!trace_.reaches(stand_ins_[i], joined(result_.outputs, result_.states))) {
        outputs.push_back(sum(cast(stand_ins_[i], DType::float32)));
      }
    }
    outputs_ = joined(outputs, result_.states);
    is_exact_ = is_exact_ && std::ranges::none_of(outputs_, has_guessed_shape);
    const Excerpt lifted = trace_.lift(first, outputs_);
    graphs_.push_back(lifted.graph);
    Locations locations;
    for (const Value source : lifted.sources) locations.push_back(position_of(source));
    return locations;
  }

  const LoopResult& result() const { return result_; }
  std::int64_t num_inputs() const { return std::ssize(inputs_); }
  std::int64_t num_stacked() const { return std::ssize(outputs_) - std::ssize(result_.states); }
  void note_inexact() { is_exact_ = false; }

  // The outputs have `rows` of a step's, or are the function's own if that is not set.
  LoopResult finish(const char* op, Options attrs, std::optional<std::int64_t> rows) {
    TensorSpecs specs = specs_of(outputs_);
    for (int i = 0; rows && i < num_stacked(); ++i) specs[i] = stack_of(specs[i], *rows);
    attrs.set("num_args", inputs_.size() + graphs_.size());
    attrs.set("num_outputs", specs.size());
    const Node node =
        Node::apply(create_with_graphs(op, attrs, graphs_), Trace::name_for(op), inputs_);
    const Tensors all = trace_.record(node.with_block(current_site.block), specs, is_exact_);
    return {{all.begin(), all.begin() + std::ssize(result_.outputs)},
            {all.begin() + num_stacked(), all.end()}};
  }

 private:
  int position_of(Value source) {
    for (int i = 0; i < std::ssize(stand_ins_); ++i) {
      if (stand_ins_[i].impl().traced_value == source) return i;
    }
    const auto found = std::find(inputs_.begin() + std::ssize(stand_ins_), inputs_.end(), source);
    const auto position = static_cast<int>(found - inputs_.begin());
    if (found == inputs_.end()) inputs_.push_back(source);
    return position;
  }

  Trace& trace_;
  std::vector<Value> inputs_;  // Those with stand-ins, then whatever the functions captured.
  Tensors stand_ins_;
  std::vector<Symbol> graphs_;
  LoopResult result_;  // What the latest function returned.
  Tensors outputs_;    // All the outputs of its graph.
  bool is_exact_ = true;
};

// Inverts `locations`, which maps a graph's inputs to the node's, for `count` of the node's inputs
// from `first` on.
Locations inverted(const Locations& locations, std::int64_t first, std::int64_t count) {
  Locations inverse(count);
  for (int i = 0; i < std::ssize(locations); ++i) {
    if (locations[i] >= first && locations[i] < first + count) inverse[locations[i] - first] = i;
  }
  return inverse;
}

Tensors add_states(Construct& construct, const Tensors& states) {
  Tensors stand_ins;
  for (const Tensor& state : states)
    stand_ins.push_back(construct.add_input(state, spec_of(state)));
  return stand_ins;
}

void check_traced_states(const Tensors& before, const Tensors& after) {
  if (before.size() != after.size() ||
      std::ranges::none_of(joined(before, after), has_guessed_shape)) {
    check_states(specs_of(before), specs_of(after));
  }
}

}  // namespace

std::string to_text(const Locations& locations) {
  return fmt::format("[{}]", fmt::join(locations, ", "));
}

std::vector<double> read_decision(const Tensor& tensor) {
  if (is_pending(tensor)) flush_pending(flush_cause::dynamic);
  return tensor.to_vector<double>();
}

std::int64_t count_items(const TensorSpecs& data) {
  require(!data.empty(), "foreach needs a tensor to iterate over");
  for (const TensorSpec& spec : data) {
    require(spec.shape.rank() > 0 && spec.shape[0] > 0, "foreach cannot iterate over shape {}",
            spec.shape);
    require(spec.shape[0] == data[0].shape[0],
            "foreach got shapes {} and {}, whose first extents differ", data[0].shape, spec.shape);
  }
  return data[0].shape[0];
}

TensorSpec stack_of(const TensorSpec& item, std::int64_t count) {
  if (item.shape.rank() < 0) return item;
  TensorSpec stack{{count}, item.dtype};
  for (const std::int64_t extent : item.shape) stack.shape.push_back(extent);
  return stack;
}

void check_states(const TensorSpecs& before, const TensorSpecs& after) {
  require(before.size() == after.size(), "a step of the loop got {} states, but gave {}",
          before.size(), after.size());
  for (std::size_t i = 0; i < before.size(); ++i) {
    require(before[i] == after[i], "a step of the loop got {} as state {}, but gave {}", before[i],
            i, after[i]);
  }
}

void check_condition(const TensorSpec& condition) {
  require(!condition.shape.is_known() || condition.shape.num_elements() == 1,
          "the condition has shape {}, but must have exactly one element", condition.shape);
}

void check_iterations(std::int64_t max_iterations) {
  require(max_iterations >= 1, "max_iterations is {}, but must be at least 1", max_iterations);
}

void check_branches(const TensorSpecs& first, const TensorSpecs& second) {
  require(first.size() == second.size(), "one branch gives {} tensors, but the other {}",
          first.size(), second.size());
  for (std::size_t i = 0; i < first.size(); ++i) {
    require(first[i].dtype == second[i].dtype, "one branch gives {} as result {}, but the other {}",
            first[i].dtype, i, second[i].dtype);
  }
}

LoopResult foreach (FunctionRef<LoopResult(const Tensors&, const Tensors&)> step,
                    const Tensors& data, const Tensors& states) {
  const std::int64_t count = count_items(specs_of(data));
  if (Trace* const trace = Trace::current()) {
    Construct loop(*trace);
    Tensors items;
    for (const Tensor& whole : data)
      items.push_back(loop.add_input(whole, item_of(spec_of(whole))));
    const Tensors carried = add_states(loop, states);
    const Locations sources = loop.add_graph([&] { return step(items, carried); }, true);
    check_traced_states(carried, loop.result().states);
    if (std::ranges::any_of(data, has_guessed_shape)) loop.note_inexact();
    const std::int64_t own = std::ssize(data) + std::ssize(states);
    return loop.finish(
        "_foreach",
        {{"num_out_data", loop.num_stacked()},
         {"in_data_locs", to_text(inverted(sources, 0, std::ssize(data)))},
         {"in_state_locs", to_text(inverted(sources, std::ssize(data), std::ssize(states)))},
         {"remain_locs", to_text(inverted(sources, own, loop.num_inputs() - own))}},
        count);
  }
  std::vector<Tensors> slices;
  for (const Tensor& whole : data) slices.push_back(split(whole, static_cast<int>(count), 0));
  Stacks stacks(states);
  for (std::int64_t position = 0; position < count; ++position) {
    Tensors items;
    for (const Tensors& rows : slices) {
      const Tensor& row = rows[position];
      items.push_back(row.shape().rank() == 1 ? row : squeeze(row, Shape{0}));
    }
    stacks.add(step(items, stacks.states()));
  }
  return std::move(stacks).finish(count);
}

LoopResult while_loop(FunctionRef<Tensor(const Tensors&)> condition, LoopStep step,
                      const Tensors& states, std::int64_t max_iterations) {
  check_iterations(max_iterations);
  const auto checked_condition = [&](const Tensors& present) {
    Tensor holds = condition(present);
    check_condition(spec_of(holds));
    return holds;
  };
  if (Trace* const trace = Trace::current()) {
    Construct loop(*trace);
    const Tensors carried = add_states(loop, states);
    const Locations tested =
        loop.add_graph([&] { return LoopResult{{checked_condition(carried)}}; }, false);
    const Locations sources = loop.add_graph([&] { return step(carried); }, true);
    check_traced_states(carried, loop.result().states);
    return loop.finish("_while_loop",
                       {{"num_out_data", loop.num_stacked()},
                        {"max_iterations", max_iterations},
                        {"cond_input_locs", to_text(tested)},
                        {"func_input_locs", to_text(sources)},
                        {"func_var_locs", to_text(inverted(sources, 0, std::ssize(states)))}},
                       max_iterations);
  }
  Stacks stacks(states);
  std::int64_t steps = 0;
  for (; steps < max_iterations && read_decision(checked_condition(stacks.states()))[0] != 0;
       ++steps) {
    stacks.add(step(stacks.states()));
  }
  if (steps == 0) stacks.expect(outputs_of_a_step(step, states));
  return std::move(stacks).finish(max_iterations);
}

Tensors cond(const Tensor& condition, FunctionRef<Tensors()> then_branch,
             FunctionRef<Tensors()> else_branch) {
  check_condition(spec_of(condition));
  Trace* const trace = Trace::current();
  if (trace == nullptr) return read_decision(condition)[0] != 0 ? then_branch() : else_branch();
  Construct choice(*trace);
  Options attrs{{"cond_input_locs",
                 to_text(choice.add_graph([&] { return LoopResult{{condition}}; }, false))}};
  attrs.set("then_input_locs",
            to_text(choice.add_graph([&] { return LoopResult{then_branch()}; }, false)));
  const TensorSpecs first = specs_of(choice.result().outputs);
  attrs.set("else_input_locs",
            to_text(choice.add_graph([&] { return LoopResult{else_branch()}; }, false)));
  const TensorSpecs second = specs_of(choice.result().outputs);
  check_branches(first, second);
  if (first != second) choice.note_inexact();
  return choice.finish("_cond", attrs, std::nullopt).outputs;
}

}  // namespace parton
