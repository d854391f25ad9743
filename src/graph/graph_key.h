// Keys for caches of what was made from a graph.
#pragma once

#include <cstring>
#include <string>
#include <string_view>
#include <type_traits>
#include <vector>

#include <parton/symbol.h>

namespace parton {

/// Serializes graphs, nodes and values into a cache key, such that different things give different
/// keys. Names and block paths are left out.
class GraphKey {
 public:
  /// A key for this process alone holds addresses in the place of operators' names.
  enum class Scope { this_process, any_process };
  explicit GraphKey(Scope scope = Scope::this_process) : scope_(scope) {}

  /// The operator, or the subgraph with its body, but not which values the node reads.
  void add(const Node& node);
  void add(const Symbol& graph);
  void add(const GraphInput& input);
  void add(const Options& options);
  void add(std::string_view text);

  template <class T>
  requires std::is_arithmetic_v<T> || std::is_enum_v<T>
  void add(T number) { std::memcpy(extend(sizeof number), &number, sizeof number); }

  template <class List>
  void add_all(const List& items) {
    add(static_cast<int>(items.end() - items.begin()));
    for (const auto& item : items) add(item);
  }

  std::string take() && {
    bytes_.resize(size_);
    return std::move(bytes_);
  }

 private:
  void add(Value value);
  void add(const OpSchema* op);

  // A lazy device builds a key for each graph that it runs, and string::append() is slow for a few
  // bytes.
  char* extend(std::size_t count) {
    size_ += count;
    if (size_ > bytes_.size()) bytes_.resize(2 * size_ + 64);
    return bytes_.data() + size_ - count;
  }

  Scope scope_;
  std::string bytes_;
  std::size_t size_ = 0;
};

}  // namespace parton
