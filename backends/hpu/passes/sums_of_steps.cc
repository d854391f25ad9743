// A recurrent layer's weights get a gradient from each time step, and those are then added. Each is
// as large as the weights, for little arithmetic. With the operands of all time steps stacked, the
// total is one matrix product, or for a bias one column sum.
#include <algorithm>

#include "passes/passes.h"

namespace parton::hpu {
namespace {

Shape without_unit_axes(const Shape& shape) {
  Shape rest;
  for (const Index extent : shape) {
    if (extent != 1) rest.push_back(extent);
  }
  return rest;
}

// A product of two matrices, or the column sums of one.
struct Term {
  enum class Kind { product, transposed_product, column_sums, other };

  Kind kind;
  std::vector<Value> operands;
  std::vector<int> nodes{};
};

class StepSums {
 public:
  explicit StepSums(Graph& graph) : graph_(graph), readers_(graph) {}

  void run() {
    std::map<int, Sum> sums;
    for (int index = 0; index < std::ssize(graph_.ops); ++index) {
      if (!is_sum(graph_.ops[index])) continue;
      const std::optional<int> reader = readers_.sole({index});
      if (reader && is_sum(graph_.ops[*reader])) continue;
      if (Sum sum = terms_of(index); sum.alike.size() > 1) sums.emplace(index, std::move(sum));
    }
    if (sums.empty()) return;
    graph_.rewrite([&](Op op, int index, Graph& into) {
      const auto found = sums.find(index);
      return firsts_.emplace_back(found == sums.end() ? into.add(std::move(op))
                                                      : merged(found->second, op, into));
    });
    graph_.prune();
  }

 private:
  using Kind = Term::Kind;

  struct Sum {
    std::vector<Term> alike;
    std::vector<Value> others;
    std::vector<int> nodes;
  };

  bool is_sum(const Op& op) const {
    return op.applies(Function::add) && op.outputs[0].dtype == DType::float32 &&
           graph_.shape(op.inputs[0]) == op.shape() && graph_.shape(op.inputs[1]) == op.shape();
  }

  // Whether `op` is a matrix product, or an outer product, whose operands are cheap to copy beside
  // the size of its result.
  bool is_shallow_product(const Op& op) const {
    const bool is_outer = op.applies(Function::multiply);
    if (!is_outer && op.as<op::BatchProduct>() == nullptr) return false;
    const Shape& a = graph_.shape(op.inputs[0]);
    const Shape& b = graph_.shape(op.inputs[1]);
    const Shape& result = op.shape();
    return a.rank() >= 2 && b.rank() >= 2 && (!is_outer || a[-1] * b[-2] == 1) &&
           without_unit_axes(result) == Shape{a[-2], b[-1]} &&
           a.num_elements() + b.num_elements() < 2 * result.num_elements();
  }

  bool is_short_column_sum(const Op& op) const {
    constexpr Index most_rows = 64;
    const auto* const reduce = op.as<op::Reduce>();
    return reduce != nullptr && reduce->function == Function::add && !reduce->is_mean &&
           op.inputs.size() == 1 && reduce->axes == Shape{0} &&
           graph_.shape(op.inputs[0]).rank() == 2 && graph_.shape(op.inputs[0])[0] <= most_rows;
  }

  // Looks through transposes, and through reshapes that only add or drop axes of extent 1.
  Term term_at(const Value value) const {
    Term term{Kind::product, {}};
    for (Value next = value; readers_.sole(next);) {
      const Op& op = graph_.producer(next);
      term.nodes.insert(term.nodes.end(), op.nodes.begin(), op.nodes.end());
      term.operands = op.inputs;
      if (is_shallow_product(op)) return term;
      if (is_short_column_sum(op)) return {Kind::column_sums, op.inputs, term.nodes};
      if (op.as<op::Transpose>() != nullptr && op.as<op::Transpose>()->axes == Shape{1, 0}) {
        term.kind = term.kind == Kind::product ? Kind::transposed_product : Kind::product;
      } else if (op.as<op::Reshape>() == nullptr ||
                 without_unit_axes(op.shape()) != without_unit_axes(graph_.shape(op.inputs[0]))) {
        break;
      }
      next = op.inputs[0];
    }
    return {Kind::other, {}};
  }

  Sum terms_of(int root) const {
    Sum sum;
    for (std::vector<Value> waiting{{root}}; !waiting.empty();) {
      const Value value = waiting.back();
      waiting.pop_back();
      const Op& op = graph_.producer(value);
      if ((value.node == root || readers_.sole(value)) && is_sum(op)) {
        waiting.insert(waiting.end(), op.inputs.rbegin(), op.inputs.rend());
        sum.nodes.insert(sum.nodes.end(), op.nodes.begin(), op.nodes.end());
        continue;
      }
      Term term = term_at(value);
      if (term.kind == Kind::other || (!sum.alike.empty() && term.kind != sum.alike[0].kind)) {
        sum.others.push_back(value);
        continue;
      }
      sum.nodes.insert(sum.nodes.end(), term.nodes.begin(), term.nodes.end());
      sum.alike.push_back(std::move(term));
    }
    return sum;
  }

  Value merged(const Sum& sum, Op whole, Graph& into) const {
    const std::vector<int> own_nodes = std::exchange(whole.nodes, {});
    const auto transposed = [&](Value matrix) {
      const Shape shape = into.shape(matrix);
      return into.add_part(whole, op::Transpose{{1, 0}}, {matrix}, {shape[1], shape[0]});
    };
    const auto stacked = [&](int operand, bool transposes) {
      std::vector<Value> parts;
      Index rows = 0;
      for (const Term& term : sum.alike) {
        Value part = renumbered(term.operands[operand], firsts_);
        if (const Shape shape = into.shape(part); shape.rank() > 2)
          part = into.add_part(whole, op::Reshape{}, {part}, {shape[-2], shape[-1]});
        rows += into.shape(parts.emplace_back(transposes ? transposed(part) : part))[0];
      }
      return into.add_part(whole, op::Concatenate{0}, parts, {rows, into.shape(parts[0])[1]});
    };
    const Kind kind = sum.alike[0].kind;
    Value total;
    if (kind == Kind::column_sums) {
      const Value rows = stacked(0, false);
      total =
          into.add_part(whole, op::Reduce{Function::add, {0}}, {rows}, {1, into.shape(rows)[1]});
    } else {
      const Value left = transposed(stacked(0, true));
      const Value right = stacked(1, false);
      total = into.add_part(whole, op::BatchProduct{}, {left, right},
                            {into.shape(left)[0], into.shape(right)[1]});
    }
    into.ops.back().nodes = sum.nodes;
    if (kind == Kind::transposed_product) total = transposed(total);
    total = into.add_part(whole, op::Reshape{}, {total}, whole.shape());
    whole.nodes = own_nodes;
    for (const Value other : sum.others)
      total = into.add_part(whole, op::Map{Function::add}, {total, renumbered(other, firsts_)},
                            whole.shape());
    return total;
  }

  Graph& graph_;
  Readers readers_;
  std::vector<Value> firsts_;  // Of each operation, in the new graph.
};

}  // namespace

void merge_sums_of_steps(Graph& graph) { StepSums(graph).run(); }

}  // namespace parton::hpu
