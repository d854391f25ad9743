#include "runtime/recompiles.h"

#include <algorithm>

#include "base/error.h"

namespace parton {
namespace {

using Operation = LazyGraph::Operation;

std::string text_of(const GraphInput& input) {
  std::string text;
  for (const std::int64_t extent : input.spec.shape) {
    text += (text.empty() ? "" : "x") + std::to_string(extent);
  }
  if (text.empty()) text = "a scalar";
  if (input.spec.dtype != DType::float32) text += " " + to_string(input.spec.dtype);
  return text;
}

std::string text_of(const LazyGraph& graph, std::size_t index) {
  if (index >= graph.operations.size()) return "missing";
  const Operation& operation = graph.operations[index];
  return fmt::format("{}{}{}{}", operation.as_written->name,
                     operation.site.backward ? " in the gradient" : "",
                     operation.site.block.empty() ? "" : " of block ", operation.site.block);
}

// How many operators at the start are the same, apart from attributes and shapes.
std::size_t common_start(const LazyGraph& a, const LazyGraph& b) {
  const auto alike = [](const Operation& x, const Operation& y) {
    return x.as_written == y.as_written && x.inputs == y.inputs && x.site.block == y.site.block;
  };
  return std::ranges::mismatch(a.operations, b.operations, alike).in1 - a.operations.begin();
}

// Compares the operators that two graphs start with, and what those read.
class Comparison {
 public:
  Comparison(const LazyGraph& before, const LazyGraph& now, std::size_t common)
      : before_(before), now_(now), first_affected_(common) {
    std::vector<bool> seen(now.inputs.size());
    for (std::size_t index = 0; index < common; ++index) {
      for (const Value input : now.operations[index].inputs) {
        if (input.node != LazyGraph::input_node || seen[input.output]) continue;
        seen[input.output] = true;
        compare_input(input.output, index);
      }
      compare_attrs(index);
    }
    if (common < std::max(before.operations.size(), now.operations.size())) {
      const std::string was = text_of(before, common);
      const std::string is = text_of(now, common);
      note(common, was == is ? fmt::format("operator {}, {}, reads other values", common, is)
                             : fmt::format("operator {} was {}, now {}", common, was, is));
    } else if (before.outputs != now.outputs) {
      note(common, fmt::format("other values are still held: {} then, {} now",
                               before.outputs.size(), now.outputs.size()));
    }
  }

  std::size_t count() const { return differences_.size(); }

  std::string differences() const {
    constexpr std::ptrdiff_t most_listed = 4;
    std::string text;
    for (std::ptrdiff_t i = 0; i < std::min(most_listed, std::ssize(differences_)); ++i) {
      text += (i == 0 ? "" : "; ") + differences_[i];
    }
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
        "the "
        "rest, {}",
        first_affected_ - 1, text_of(now_, first_affected_ - 1), otherwise);
  }

 private:
  void note(std::size_t operation, std::string difference) {
    first_affected_ = std::min(first_affected_, operation);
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

  void compare_attrs(std::size_t index) {
    const Operation& was = before_.operations[index];
    const Operation& is = now_.operations[index];
    if (was.training != is.training && !std::exchange(noted_mode_, true)) {
      note(index,
           is.training ? "it was prediction, now training" : "it was training, now prediction");
    }
    for (const auto& [key, value] : is.attrs) {
      const std::string earlier = was.attrs.get(key, "unset");
      if (earlier == value) continue;
      note(index, fmt::format("operator {}, {}, had {}={}, now {}", index, text_of(now_, index),
                              key, earlier, value));
    }
  }

  const LazyGraph& before_;
  const LazyGraph& now_;
  std::size_t first_affected_;
  std::vector<std::string> differences_;
  bool noted_mode_ = false;
};

}  // namespace

std::optional<Recompile> explain_recompile(const LazyGraph& graph,
                                           std::span<const KnownGraph* const> known) {
  // More would only slow down a program that is recompiling anyway.
  constexpr int most_compared = 16;
  std::optional<Comparison> nearest;
  std::size_t nearest_common = 0;
  int compared = 0;
  int earlier_recompiles = 0;
  for (const KnownGraph* other : known) {
    const std::size_t common = common_start(other->graph, graph);
    if (2 * common < std::min(graph.operations.size(), other->graph.operations.size()) ||
        common < nearest_common) {
      continue;
    }
    earlier_recompiles = std::max(earlier_recompiles, other->recompiles);
    Comparison comparison(other->graph, graph, common);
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
