#include <unordered_map>
#include <unordered_set>

#include <parton/rewrite.h>

#include "base/error.h"

namespace parton {

struct SymbolBuilder::Impl {
  std::vector<Node> nodes;
  std::unordered_map<std::string, int> last_suffix;  // Its keys are the names in use.
  std::unordered_set<std::string> reserved;
};

SymbolBuilder::SymbolBuilder() : impl_(std::make_unique<Impl>()) {}
SymbolBuilder::SymbolBuilder(SymbolBuilder&&) noexcept = default;
SymbolBuilder& SymbolBuilder::operator=(SymbolBuilder&&) noexcept = default;
SymbolBuilder::~SymbolBuilder() = default;

Value SymbolBuilder::add(Node node) {
  const bool was_reserved = node.is_variable() && impl_->reserved.erase(node.name()) > 0;
  if (!was_reserved && !impl_->last_suffix.emplace(node.name(), 0).second) {
    int& suffix = impl_->last_suffix[node.name()];
    std::string name;
    do {
      name = fmt::format("{}_{}", node.name(), ++suffix);
    } while (!impl_->last_suffix.emplace(name, 0).second);
    node = node.with_name(std::move(name));
  }
  impl_->nodes.push_back(std::move(node));
  return {size() - 1, 0};
}

std::vector<Value> SymbolBuilder::add_all(Node node) {
  std::vector<Value> outputs(node.num_outputs());
  const int index = add(std::move(node)).node;
  for (int i = 0; i < std::ssize(outputs); ++i) outputs[i] = {index, i};
  return outputs;
}

void SymbolBuilder::reserve_name(const std::string& name) {
  if (impl_->last_suffix.emplace(name, 0).second) impl_->reserved.insert(name);
}

const Node& SymbolBuilder::node(int index) const {
  require(index >= 0 && index < size(), "the graph has no node {} yet", index);
  return impl_->nodes[index];
}

int SymbolBuilder::size() const { return static_cast<int>(impl_->nodes.size()); }

Symbol SymbolBuilder::build(std::vector<Value> outputs) const {
  return {impl_->nodes, std::move(outputs)};
}

}  // namespace parton
