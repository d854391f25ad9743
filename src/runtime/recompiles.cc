#include "runtime/recompiles.h"

#include <algorithm>

#include <fmt/ranges.h>

#include "base/error.h"

namespace parton {
namespace {

std::string text_of(const GraphInput& input) {
  std::string text = fmt::format("{}", fmt::join(input.spec.shape, "x"));
  if (text.empty()) text = "a scalar";
  if (input.spec.dtype != DType::float32) text += " " + to_string(input.spec.dtype);
  return text;
}

// Users count operators, and not the variables between them.
std::size_t operators_before(const Symbol& graph, std::size_t node) {
  return node - (std::ranges::lower_bound(graph.inputs(), static_cast<int>(node)) -
                 graph.inputs().begin());
}

const Node* operator_at(const Symbol& graph, std::size_t position) {
  for (const Node& node : graph.nodes()) {
    if (!node.is_variable() && position-- == 0) return &node;
  }
  return nullptr;
}

std::string text_of(const Node* node) {
  if (node == nullptr) return "missing";
  return fmt::format("{}{}{}{}", node->written_op(),
                     node->invocation().backward ? " in the gradient" : "",
                     node->block().empty() ? "" : " of block ", node->block());
}

std::size_t count_operators(const Symbol& graph) {
  return graph.nodes().size() - graph.inputs().size();
}

// How many operators at the start are the same, apart from attributes and shapes.
std::size_t common_start(const Symbol& a, const Symbol& b) {
  const auto alike = [](const Node& x, const Node& y) {
    return x.invocation().op == y.invocation().op && x.inputs() == y.inputs() &&
           x.block() == y.block();
  };
  return operators_before(
      a, std::ranges::mismatch(a.nodes(), b.nodes(), alike).in1 - a.nodes().begin());
}

// Compares the operators that two graphs start with, and what those read.
class Comparison {
 public:
  Comparison(const KnownGraph& before, const KnownGraph& now, std::size_t common)
      : before_(before), now_(now), first_affected_(common) {
    std::size_t operators = 0;
    int inputs = 0;
    // A variable precedes its first reader.
    for (std::size_t node = 0; operators < common; ++node) {
      now.graph.nodes()[node].is_variable() ? compare_input(inputs++, operators)
                                            : compare_attrs(node, operators++);
    }
    if (common < std::max(count_operators(before.graph), count_operators(now.graph))) {
      const std::string was = text_of(operator_at(before.graph, common));
      const std::string is = text_of(operator_at(now.graph, common));
      note(common, was == is ? fmt::format("operator {}, {}, reads other values", common, is)
                             : fmt::format("operator {} was {}, now {}", common, was, is));
    } else if (before.graph.outputs() != now.graph.outputs()) {
      note(common, fmt::format("other values are still held: {} then, {} now",
                               before.graph.outputs().size(), now.graph.outputs().size()));
    }
  }

  std::size_t count() const { return differences_.size(); }

  std::string differences() const {
    constexpr std::ptrdiff_t most_listed = 4;
    const auto listed =
        std::span(differences_).first(std::min(most_listed, std::ssize(differences_)));
    const std::string text = fmt::format("{}", fmt::join(listed, "; "));
    const std::ptrdiff_t rest = std::ssize(differences_) - most_listed;
    return rest > 0 ? fmt::format("{}; and {} more", text, rest) : text;
  }

  std::string advice() const {
    constexpr const char* otherwise =
        "pad what varies to a few sizes, or move it to the CPU with to()";
    if (first_affected_ == 0)
      return fmt::format("It varies from its first operator; {}", otherwise);
    return fmt::format(
        "A mark_step() after operator {}, {}, would let the graph up to there compile once; for "
        "the rest, {}",
        first_affected_ - 1, text_of(operator_at(now_.graph, first_affected_ - 1)), otherwise);
  }

 private:
  void note(std::size_t position, std::string difference) {
    first_affected_ = std::min(first_affected_, position);
    differences_.push_back(std::move(difference));
  }

  void compare_input(int position, std::size_t reader) {
    const GraphInput& was = before_.inputs[position];
    const GraphInput& is = now_.inputs[position];
    const auto role = [](const GraphInput& input) { return input.constant ? "a weight" : "data"; };
    if (was.spec != is.spec) {
      note(reader, fmt::format("input {} was {}, now {}", position, text_of(was), text_of(is)));
    } else if (was.constant != is.constant) {
      note(reader, fmt::format("input {} was {}, now {}", position, role(was), role(is)));
    }
  }

  void compare_attrs(std::size_t node, std::size_t position) {
    const Node& was = before_.graph.nodes()[node];
    const Node& is = now_.graph.nodes()[node];
    const std::optional<bool> training = is.invocation().training;
    if (was.invocation().training != training && !std::exchange(noted_mode_, true)) {
      note(position, training == true ? "it was prediction, now training"
                                      : "it was training, now prediction");
    }
    for (const auto& [key, value] : is.attrs()) {
      const std::string earlier = was.attrs().get(key, "unset");
      if (earlier == value) continue;
      note(position, fmt::format("operator {}, {}, had {}={}, now {}", position, text_of(&is), key,
                                 earlier, value));
    }
  }

  const KnownGraph& before_;
  const KnownGraph& now_;
  std::size_t first_affected_;
  std::vector<std::string> differences_;
  bool noted_mode_ = false;
};

}  // namespace

std::optional<Recompile> explain_recompile(const KnownGraph& now,
                                           std::span<const KnownGraph* const> known) {
  // More would only slow down a program that is recompiling anyway.
  constexpr int most_compared = 16;
  std::optional<Comparison> nearest;
  std::size_t nearest_common = 0;
  int compared = 0;
  int earlier_recompiles = 0;
  for (const KnownGraph* other : known) {
    const std::size_t common = common_start(other->graph, now.graph);
    if (2 * common < std::min(count_operators(now.graph), count_operators(other->graph)) ||
        common < nearest_common) {
      continue;
    }
    earlier_recompiles = std::max(earlier_recompiles, other->recompiles);
    Comparison comparison(*other, now, common);
    if (!nearest || common > nearest_common || comparison.count() < nearest->count()) {
      nearest.emplace(std::move(comparison));
      nearest_common = common;
    }
    if (++compared == most_compared) break;
  }
  if (!nearest || nearest->count() == 0) return std::nullopt;
  return Recompile{nearest->differences(), nearest->advice(), earlier_recompiles + 1};
}

}  // namespace parton
