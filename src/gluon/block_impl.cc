#include "gluon/block_impl.h"

#include "base/symbols.h"
#include "gluon/hybrid.h"
#include "graph/shape_rule.h"

namespace parton {
namespace {

thread_local const CallFrame* innermost_frame = nullptr;

}  // namespace

Block::Impl::Impl(Block* block) : self(block) {}

Block::Impl::~Impl() = default;

std::shared_ptr<Parameter> Block::Impl::make_parameter(std::string parameter_name,
                                                       std::shared_ptr<Cell> cell) {
  return std::make_shared<Parameter>(std::make_unique<Parameter::Impl>(Parameter::Impl{
      .name = std::move(parameter_name), .cell = std::move(cell), .owner = weak_from_this()}));
}

bool Block::Impl::is_within(const Impl* ancestor) const {
  const Impl* block = this;
  while (block != nullptr && block != ancestor) block = block->parent;
  return block != nullptr;
}

std::optional<std::string> Block::Impl::path_from(const Impl* ancestor) const {
  if (!is_within(ancestor)) return std::nullopt;
  std::string path;
  for (const Impl* block = this; block != ancestor; block = block->parent) {
    path = join_path(block->name, path);
  }
  return path;
}

std::string Block::Impl::type_name() const {
  std::string type = demangled(typeid(*self).name());
  type = type.substr(0, type.find('<'));
  const std::size_t scope = type.rfind("::");
  return scope == std::string::npos ? type : type.substr(scope + 2);
}

void Block::Impl::note_structure_change() {
  for (Impl* block = this; block != nullptr; block = block->parent) ++block->structure_version;
}

std::vector<std::string> Block::Impl::hooked_descendants() const {
  std::vector<std::string> paths;
  for (const std::unique_ptr<Block>& child : children) {
    const Impl& inner = child->impl();
    if (!inner.hooks.empty() || !inner.pre_hooks.empty()) paths.push_back(inner.name);
    for (const std::string& path : inner.hooked_descendants()) {
      paths.push_back(join_path(inner.name, path));
    }
  }
  return paths;
}

CallFrame::CallFrame(const Block::Impl& block, bool starts_graph)
    : block_(block),
      caller_(innermost_frame),
      root_(caller_ == nullptr || starts_graph ? &block : caller_->root_) {
  innermost_frame = this;
}

CallFrame::~CallFrame() { innermost_frame = caller_; }

const CallFrame* CallFrame::current() { return innermost_frame; }

std::string CallFrame::name_in_caller() const {
  if (caller_ == nullptr) return "";
  if (std::optional<std::string> path = block_.path_from(&caller_->block_)) return *path;
  return block_.name.empty() ? block_.type_name() : block_.name;
}

}  // namespace parton
