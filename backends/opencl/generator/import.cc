#include "generator/import.h"

#include <algorithm>
#include <cstring>

#include "generator/rules/rules.h"

namespace parton::opencl {
namespace {

constexpr const char* too_large = "it is too large for opencl's 32-bit indices";

// Null for an operator that has no rule.
const Rule* rule_for(std::string_view op) {
  static const Rules all = [] {
    Rules rules;
    add_elementwise_rules(rules);
    add_movement_rules(rules);
    add_axis_rules(rules);
    add_product_and_window_rules(rules);
    return rules;
  }();
  const auto found = all.find(op);
  return found == all.end() ? nullptr : &found->second;
}

bool has_tensor(const Node& node, bool (*is_such)(const TensorSpec&)) {
  return std::ranges::any_of(node.input_specs(), is_such) ||
         std::ranges::any_of(node.output_specs(), is_such);
}

// A padded image is never stored, but its coordinates need to fit as well.
bool has_huge_padding(const Node& node) {
  const Options& attrs = node.attrs();
  if (!attrs.contains("before")) return false;
  for (const char* key : {"before", "after", "between", "strides", "dilations"}) {
    for (const Index entry : attrs.get(key, Shape())) {
      if (entry > most_elements / 32) return true;
    }
  }
  double taps = 1;
  for (const Index extent : attrs.get("window", Shape())) taps *= static_cast<double>(extent);
  return taps > most_elements;
}

// The kernels of softmax, moments and LayerNorm give each line one work-group. For long lines they
// are declined, so that the core lowers them to reductions, which spread a line over the device.
bool has_long_lines(const Node& node) {
  constexpr Index longest = 16384;
  const std::string& op = node.op();
  if (op != "core.moments" && op != "core.layer_norm" && !op.ends_with("softmax")) return false;
  const Shape& shape = node.input_specs()[0].shape;
  return op == "core.moments"
             ? shape.num_elements() > longest * node.output_specs()[0].shape.num_elements()
             : shape[node.attrs().get<int>("axis")] > longest;
}

class Importer {
 public:
  Importer(const CompileRequest& request, Schedule& schedule)
      : request_(request), graph_(request.subgraph), schedule_(schedule) {
    for (const Node& node : graph_.nodes()) {
      const std::set<Value> distinct(node.inputs().begin(), node.inputs().end());
      for (const Value input : distinct) ++readers_[input];
    }
    for (int slot = 0; slot < std::ssize(graph_.outputs()); ++slot) {
      output_slots_[graph_.outputs()[slot]].push_back(slot);
    }
  }

  Tensors run() && {
    for (int slot = 0; slot < std::ssize(graph_.inputs()); ++slot) {
      const Value variable{graph_.inputs()[slot]};
      const int first = request_.first_equal_input[slot];
      define(variable, first == slot ? schedule_.input(slot, graph_.spec_of(variable).dtype,
                                                       count_of(variable))
                                     : values_.at({graph_.inputs()[first]}));
    }
    for (const Node& node : graph_.nodes()) {
      if (node.is_variable() || count_of({node.index()}) == 0) continue;
      schedule_.begin_node(node.index());
      const Results results = node.op() == "core.constant" ? constant(node) : applied(node);
      for (int i = 0; i < node.num_outputs(); ++i) {
        Term result = *results[i];
        result.nodes.push_back(node.index());
        define({node.index(), i}, std::make_shared<const Term>(std::move(result)));
      }
    }
    return std::move(tables_);
  }

 private:
  Index count_of(Value value) const { return graph_.spec_of(value).shape.num_elements(); }

  Results applied(const Node& node) {
    Application application{schedule_, node, {}};
    for (const Value input : node.inputs()) application.inputs.push_back(values_.at(input));
    return (*rule_for(node.op()))(application);
  }

  Results constant(const Node& node) {
    const Tensor elements = invoke(node.op(), {}, node.attrs())[0];
    const auto* const bytes = static_cast<const std::byte*>(elements.data());
    const std::size_t width = size_of(elements.dtype());
    if (std::memcmp(bytes, bytes + width, elements.spec().num_bytes() - width) == 0) {
      Scalar repeated{elements.dtype()};
      std::copy_n(bytes, width, repeated.bytes.begin());
      return literal(repeated);
    }
    const auto slot = static_cast<int>(request_.inputs.size() + tables_.size());
    tables_.push_back(elements);
    return schedule_.input(slot, elements.dtype(), count_of({node.index()}));
  }

  // A value with one reader is left for that reader to evaluate, unless it has grown too large.
  void define(Value value, Expr x) {
    const Index count = count_of(value);
    if (count > 0) {
      for (const int slot : output_slots_[value]) x = schedule_.output(slot, x, count);
      if (readers_[value] > 1) x = schedule_.reusable(x, count);
      // Its reader may have two more operands as large.
      if (3 * cost_of({x}) > schedule_.target().fusion_budget) x = schedule_.stored(x, count);
    }
    values_[value] = std::move(x);
  }

  const CompileRequest& request_;
  const Symbol& graph_;
  Schedule& schedule_;
  std::map<Value, int> readers_;
  std::map<Value, std::vector<int>> output_slots_;
  std::map<Value, Expr> values_;
  Tensors tables_;
};

}  // namespace

Verdict can_hold_tensors_of(const Node& node) {
  if (has_tensor(node, [](const TensorSpec& x) { return x.dtype == DType::float64; })) {
    return Verdict::decline("opencl computes in float32, not float64");
  }
  const auto is_huge = [](const TensorSpec& x) {
    return x.shape.is_known() && x.shape.num_elements() > most_elements;
  };
  return has_tensor(node, is_huge) ? Verdict::decline(too_large) : true;
}

Verdict can_import(const Node& node) {
  // The core makes the checks of a device, and takes them out of the subgraph.
  if (!rule_for(node.op()) && node.op() != "core.constant" && node.op() != "core.check") {
    return false;
  }
  if (Verdict verdict = can_hold_tensors_of(node); !verdict.accepted) return verdict;
  if (has_huge_padding(node)) return Verdict::decline(too_large);
  if (has_long_lines(node)) return false;
  // The core puts arithmetic on 16-bit floats between casts.
  return node.kernel()->takes_16_bit_floats() ||
         !has_tensor(node, [](const TensorSpec& x) { return is_16_bit(x.dtype); });
}

Tensors import_graph(const CompileRequest& request, Schedule& schedule) {
  return Importer(request, schedule).run();
}

}  // namespace parton::opencl
