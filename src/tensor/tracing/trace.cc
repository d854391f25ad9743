#include "tensor/tracing/trace.h"

#include <algorithm>
#include <atomic>
#include <utility>

#include "base/dtype.h"
#include "base/error.h"
#include "graph/analysis.h"
#include "graph/shape_rule.h"
#include "tensor/dispatch/mode.h"
#include "tensor/values/tensor_impl.h"

namespace parton {
namespace {

thread_local Trace* current_trace = nullptr;
std::atomic<std::uint64_t> traces_begun;

}  // namespace

bool Guards::admit(const TensorSpecs& arguments, bool in_training) const {
  if (captures->is_stale()) return false;
  if (arguments.size() != dtypes.size() || training.value_or(in_training) != in_training) {
    return false;
  }
  for (std::size_t i = 0; i < arguments.size(); ++i) {
    if (arguments[i].dtype != dtypes[i] || (shapes[i] && shapes[i] != arguments[i].shape)) {
      return false;
    }
  }
  return true;
}

Trace::Trace()
    : id_(++traces_begun),
      outer_(current_trace),
      training_(training_mode()),
      outer_mode_scopes_(mode_scope_depth()) {
  current_trace = this;
}

Trace::~Trace() { current_trace = outer_; }

Trace* Trace::current() { return current_trace; }

Trace& Trace::owner_of(const Tensor& traced) {
  if (current_trace == nullptr || current_trace->id_ != traced.impl().trace) {
    fail(
        "this tensor was traced inside a hybridized forward and has no values outside it; return "
        "it from forward, and do not keep it or hand it to another thread");
  }
  return *current_trace;
}

Value Trace::add_variable(Node variable, Binding binding) {
  bindings_.push_back(std::move(binding));
  return builder_.add(std::move(variable));
}

Tensor Trace::add_argument(const std::string& name, const TensorSpec& spec) {
  const Value value = add_variable(Node::variable(name, {{"__dtype__", mxnet_flag(spec.dtype)}}),
                                   {.argument = static_cast<int>(arguments_.size())});
  arguments_.push_back(spec);
  return make_tensor({.spec = spec, .trace = id_, .traced_value = value});
}

Tensor Trace::add_parameter(const std::shared_ptr<Cell>& cell, const std::string& name,
                            const Options& attrs) {
  if (!cell->is_initialized()) cell->load();  // Throws, as the eager call would.
  if (!variables_.contains(cell.get())) {
    variables_[cell.get()] = add_variable(Node::variable(name, attrs), {.cell = cell});
  }
  return make_tensor(
      {.spec = cell->spec(), .cell = cell, .trace = id_, .traced_value = variables_[cell.get()]});
}

Value Trace::value_of(const Tensor& tensor) {
  const Tensor::Impl& impl = tensor.impl();
  if (impl.trace != 0) {
    owner_of(tensor);
    require(!lifted_.contains(impl.traced_value.node),
            "this tensor was made inside a loop or a branch, and has no values outside it; return "
            "it from that function");
    return impl.traced_value;
  }
  if (!variables_.contains(&impl)) {
    variables_[&impl] = add_variable(Node::variable(name_for("constant")), {.constant = tensor});
  }
  return variables_[&impl];
}

std::string Trace::name_for(const std::string& op) {
  return join_path(current_site.block, name_of_node(op));
}

// A graph runs in one mode, so a mode scope inside forward has to live on in the attributes.
Node Trace::with_mode_fixed(const Node& node) {
  const Operator* const op = node.kernel().get();
  const bool depends_on_mode =
      op != nullptr ? op->behavior(true) != op->behavior(false) : node.has_effects(true);
  if (!depends_on_mode || mode_scope_depth() == outer_mode_scopes_) return node;
  if (op != nullptr) {
    if (const auto attrs = op->attrs_for_fixed_mode(training_mode())) {
      return node.with_attrs(*attrs);
    }
  }
  require(training_mode() == training_,
          "{} cannot be held in {} mode inside a graph that runs in the other; move the mode "
          "scope around the call",
          node.op(), training_mode() ? "training" : "prediction");
  mode_read_ = true;
  return node;
}

// States change when a graph has finished, but eagerly they change at once.
void Trace::check_state_read(Value value) {
  if (!updated_states_.contains(value.node)) return;
  require(!training_,
          "'{}' is read after an operator of the same forward updated it, which a hybridized "
          "block cannot do in training; read it after the call",
          builder_.node(value.node).name());
  mode_read_ = true;
}

Tensors Trace::record(const Node& node, const Tensors& inputs, const TensorSpecs& outputs) {
  std::vector<Value> values;
  values.reserve(inputs.size());
  for (const Tensor& input : inputs) values.push_back(value_of(input));
  const DynamicOperator* const dynamic = as_dynamic(node);
  return record(node.with_inputs(std::move(values)), outputs,
                std::ranges::none_of(inputs, has_guessed_shape) &&
                    (dynamic == nullptr || dynamic->has_exact_shapes(specs_of(inputs))));
}

Tensors Trace::record(Node node, const TensorSpecs& outputs, bool is_exact) {
  node = with_mode_fixed(node);
  const std::vector<Value>& values = node.inputs();
  for (int i = 0; i < std::ssize(values); ++i) {
    if (node.has_effects(true) && std::ranges::count(node.state_inputs(), i) > 0) {
      updated_states_.insert(values[i].node);
    } else {
      check_state_read(values[i]);
    }
  }
  const int index = builder_.add(node.with_sequence(builder_.size() + 1)).node;
  Tensors results;
  for (int i = 0; i < std::ssize(outputs); ++i) {
    results.push_back(make_tensor({.spec = outputs[i],
                                   .trace = id_,
                                   .traced_value = {index, i},
                                   .guessed_shape = !is_exact}));
  }
  return results;
}

// Nothing outside the body reads this node, so it never runs, and need not really give `spec`.
Tensor Trace::add_stand_in(const Tensor& source, const TensorSpec& spec) {
  return record(Node::apply("_copy", name_for("item"), {{}}), {source}, {spec})[0];
}

// For each node from `first` on, whether `values` depend on it.
std::vector<bool> Trace::ancestors_of(const std::vector<Value>& values, int first) const {
  std::vector<bool> marked(size() - first);
  const auto mark = [&](Value value) {
    if (value.node >= first) marked[value.node - first] = true;
  };
  std::ranges::for_each(values, mark);
  for (int index = size() - 1; index >= first; --index) {
    if (marked[index - first]) std::ranges::for_each(builder_.node(index).inputs(), mark);
  }
  return marked;
}

bool Trace::reaches(const Tensor& source, const Tensors& results) {
  std::vector<Value> values;
  for (const Tensor& result : results) values.push_back(value_of(result));
  return ancestors_of(values, value_of(source).node)[0];
}

Excerpt Trace::lift(int first, const Tensors& results) {
  std::vector<Value> outputs;
  for (const Tensor& result : results) {  // MXNet wants a node of its own for each.
    const Node copy = Node::apply("_copy", name_for("result"), {{}});
    outputs.push_back(value_of(record(copy, {result}, {spec_of(result)})[0]));
  }
  const std::vector<bool> needed = ancestors_of(outputs, first);
  std::map<int, Node> members;
  for (int index = first; index < size(); ++index) {
    const Node& node = builder_.node(index);
    if (node.is_variable() || !lifted_.insert(index).second) continue;
    require(needed[index - first] || !node.has_effects(training_),
            "nothing uses the result of {}, so a loop or a branch cannot hold its effects",
            node.op());
    if (needed[index - first]) members.emplace(index, node);
  }
  Excerpt lifted =
      excerpt(members, outputs, [&](Value value) { return builder_.node(value.node).name(); });
  std::vector<Value> sources;
  for (const int input : depth_first_inputs(lifted.graph)) sources.push_back(lifted.sources[input]);
  return {lifted.graph, std::move(sources)};
}

void Trace::guard_shape_of(const Tensor& traced) {
  if (traced.impl().trace == id_) shapes_read_.push_back(traced.impl().traced_value.node);
}

void Trace::guard_mode() { mode_read_ |= mode_scope_depth() == outer_mode_scopes_; }

TracedGraph Trace::finish(const Tensors& outputs) {
  std::vector<Value> values;
  for (const Tensor& output : outputs) {
    values.push_back(value_of(output));
    check_state_read(values.back());
  }
  const Symbol graph = builder_.build(std::move(values));

  std::vector<bool> shape_matters(graph.nodes().size());
  for (const int node : shapes_read_) shape_matters[node] = true;
  mark_ancestors(graph, shape_matters);
  Guards guards;
  if (mode_read_) guards.training = training_;
  for (std::size_t i = 0; i < bindings_.size(); ++i) {
    if (!bindings_[i].is_argument()) continue;
    const TensorSpec& spec = arguments_[bindings_[i].argument];
    guards.dtypes.push_back(spec.dtype);
    guards.shapes.emplace_back();
    if (shape_matters[graph.inputs()[i]]) guards.shapes.back() = spec.shape;
  }
  std::vector<bool> kept(graph.nodes().size(), true);
  for (const int node : lifted_) kept[node] = false;
  return {{remove_dead_nodes(lifted_.empty() ? graph : keep_nodes(graph, kept)), bindings_},
          std::move(guards)};
}

TracePause::TracePause() : paused_(std::exchange(current_trace, nullptr)) {}

TracePause::~TracePause() { current_trace = paused_; }

}  // namespace parton
