// A block's structure, and calling it.
#include <algorithm>

#include "base/error.h"
#include "gluon/block_impl.h"
#include "gluon/cache_impl.h"
#include "gluon/hybrid.h"
#include "graph/shape_rule.h"
#include "tensor/tracing/trace.h"
#include "tensor/values/cell_snapshot.h"

namespace parton {
namespace {

// The cache of the innermost forward on this thread. It is passed here and not as an argument, so
// that calls with and without a cache enter by the same virtual function, and skip no override.
struct CacheOffer {
  static thread_local CacheOffer* innermost;

  CacheOffer(const Block& to, KVCache* offered) : block(&to), cache(offered) { innermost = this; }
  CacheOffer(const CacheOffer&) = delete;
  CacheOffer& operator=(const CacheOffer&) = delete;
  ~CacheOffer() { innermost = outer; }

  const Block* block;
  KVCache* cache;
  bool is_taken = false;
  CacheOffer* outer = innermost;
};
thread_local CacheOffer* CacheOffer::innermost = nullptr;

Tensors run_forward(Block::Impl& block, const Tensors& inputs, KVCache* cache) {
  for (std::size_t i = 0; i < inputs.size(); ++i) {
    require(inputs[i].defined(), "input {} is an undefined tensor", i);
  }
  std::optional<SiteScope> site;
  if (const std::string name = CallFrame::current()->name_in_caller(); !name.empty()) {
    site.emplace(Site{join_path(current_site.block, name)});
  }
  if (Trace::current() == nullptr) {
    return block.hybrid && !EagerCalls::active() ? block.hybrid->call(inputs, cache)
                                                 : block.forward(inputs, cache);
  }
  if (!block.hybrid) {
    fail("{} is a plain Block, so a hybridized parent cannot trace it; derive it from HybridBlock",
         block.type_name());
  }
  return block.forward(inputs, cache);
}

Tensors run_with_hooks(Block::Impl& block, const Tensors& inputs, KVCache* cache) {
  const CellSnapshot one_version_of_the_weights;
  // The loops run over copies of the hooks, so that a hook may detach itself.
  const bool runs_hooks = Trace::current() == nullptr;
  if (runs_hooks && !block.pre_hooks.empty()) {
    for (const auto& [id, hook] : std::map(block.pre_hooks)) hook(*block.self, inputs);
  }
  Tensors outputs;
  within_block(block, [&] { outputs = run_forward(block, inputs, cache); });
  if (EagerCalls* const observer = EagerCalls::active()) observer->note(block, outputs);
  if (runs_hooks && !block.hooks.empty()) {
    for (const auto& [id, hook] : std::map(block.hooks)) hook(*block.self, inputs, outputs);
  }
  return outputs;
}

Tensor only_output(const Block::Impl& block, Tensors outputs) {
  if (outputs.size() != 1) {
    fail("{} gave {} outputs; call it with {{x}} to get them all", block.type_name(),
         outputs.size());
  }
  return std::move(outputs[0]);
}

// An application's own kind of error must reach its handler as it is.
bool is_of_the_library(const std::type_info& kind) {
  return kind == typeid(Error) || kind == typeid(UnknownShapeError) ||
         kind == typeid(InvalidValue) || kind == typeid(DeviceError) ||
         kind == typeid(OutOfMemory) || kind == typeid(std::bad_alloc);
}

void warn_of_idle_hooks(const Block::Impl& block) {
  for (const Block::Impl* above = block.parent; above != nullptr; above = above->parent) {
    if (above->hybrid && above->hybrid->is_active()) return above->hybrid->warn_of_idle_hooks();
  }
}

void collect_hybrids(const Block::Impl& block, std::vector<Hybrid*>& found) {
  if (block.hybrid) return found.push_back(block.hybrid.get());
  for (const std::unique_ptr<Block>& child : block.children) collect_hybrids(child->impl(), found);
}

template <class Hook>
HookHandle add_hook(Block::Impl& block, std::map<int, Hook> Block::Impl::*hooks, Hook hook) {
  require(hook != nullptr, "the hook is an empty function");
  const int id = block.hooks_registered++;
  (block.*hooks).emplace(id, std::move(hook));
  warn_of_idle_hooks(block);
  return HookHandle([owner = block.weak_from_this(), hooks, id] {
    if (const std::shared_ptr<Block::Impl> alive = owner.lock()) ((*alive).*hooks).erase(id);
  });
}

}  // namespace

void within_block(const Block::Impl& block, FunctionRef<void()> work) {
  const CallFrame frame(block);
  const auto locate = [&](const std::string& inner_path, const std::string& problem) {
    const std::string path = join_path(frame.name_in_caller(), inner_path);
    return ErrorLocation{path.empty() ? block.type_name() : path, problem};
  };
  try {
    work();
  } catch (const ErrorLocation& error) {
    rethrow_at(locate(error.path, error.problem));
  } catch (const std::exception& error) {
    if (!is_of_the_library(typeid(error))) throw;
    rethrow_at(locate("", current_exception_text()));
  }
}

Tensors Block::Impl::forward(const Tensors& inputs, KVCache* cache) const {
  CacheOffer offer(*self, cache);
  Tensors outputs = self->forward_many(inputs);
  if (cache != nullptr && !offer.is_taken) {
    fail("{} takes no KVCache: it does not override forward_cached()", type_name());
  }
  return outputs;
}

KVCache& Block::cache_of_call() const {
  static KVCache& none = *new KVCache(absent_cache());  // Never changed, and never destroyed.
  CacheOffer* const offer = CacheOffer::innermost;
  if (offer == nullptr || offer->block != this || offer->cache == nullptr) return none;
  offer->is_taken = true;
  return *offer->cache;
}

Block::Block() : impl_(std::make_shared<Impl>(this)) {}

Block::Block(Block&& other) noexcept : impl_(std::move(other.impl_)) {
  if (impl_) impl_->self = this;
}

Block::~Block() = default;

Block::Impl& Block::impl() const {
  require(impl_ != nullptr, "the block was moved from; use the reference that add() returned");
  return *impl_;
}

Tensor Block::operator()(const Tensor& x) { return only_output(impl(), (*this)(Tensors{x})); }

Tensors Block::operator()(const Tensors& inputs) { return run_with_hooks(impl(), inputs, nullptr); }

Tensor Block::operator()(const Tensor& x, KVCache& cache) {
  if (cache.impl().role != KVCache::Impl::Role::callers) {
    return only_output(impl(), (*this)(Tensors{x}, cache));
  }
  return continuing(cache, [&](KVCache& inner) { return Tensors{(*this)(x, inner)}; })[0];
}

Tensors Block::operator()(const Tensors& inputs, KVCache& cache) {
  if (cache.impl().role != KVCache::Impl::Role::callers) {
    return run_with_hooks(impl(), inputs, cache.is_active() ? &cache : nullptr);
  }
  return continuing(cache, [&](KVCache& inner) { return (*this)(inputs, inner); });
}

// Reached only if forward() is not overridden. It tells forward_many() to try forward_cached().
Tensor Block::forward(const Tensor& /*x*/) {
  impl().lacks_forward = true;
  return {};
}

Tensors Block::forward_many(const Tensors& inputs) {
  if (inputs.size() == 1 && !impl().lacks_forward) {
    Tensor output = forward(inputs[0]);
    if (!impl().lacks_forward) return {std::move(output)};
  }
  return forward_cached(inputs, cache_of_call());
}

Tensors Block::forward_cached(const Tensors& inputs, KVCache& /*cache*/) {
  require(inputs.size() == 1,
          "got {} inputs, but forward() takes one; override forward_many() to take more",
          inputs.size());
  fail("{} overrides neither forward() nor forward_many()", impl().type_name());
}

void Block::hybridize(const HybridizeFlags& flags, const Options& kwargs) {
  const HybridizeRequest request(flags, kwargs);
  require(impl().hybrid || !kwargs.contains("calibration"),
          "hybridize: {} is no HybridBlock, so its children would each take the calibration's "
          "samples for their own inputs; apply the backend to each, with samples of its own",
          impl().type_name());
  std::vector<Hybrid*> targets;
  collect_hybrids(impl(), targets);
  if (targets.empty() && flags.active) {
    warn(fmt::format("hybridize: {} neither is nor holds a HybridBlock, so nothing changes",
                     impl().type_name()));
  }
  for (const Hybrid* target : targets) target->check(request);
  for (Hybrid* target : targets) target->hybridize(request);
}

HookHandle Block::register_forward_pre_hook(ForwardPreHook hook) {
  return add_hook(impl(), &Impl::pre_hooks, std::move(hook));
}

HookHandle Block::register_forward_hook(ForwardHook hook) {
  return add_hook(impl(), &Impl::hooks, std::move(hook));
}

void Block::check_not_sliced(const std::type_info& actual, const std::type_info& declared) {
  require(actual == declared,
          "add: the child is of a class derived from the one that it is passed as, and moving it "
          "would slice it; pass it as its own class, or in a std::unique_ptr");
}

void Block::check_new_name(const std::string& name) const {
  require(!name.empty() && name.find('.') == std::string::npos,
          "'{}' cannot name a child or a parameter: it must not be empty or hold a dot", name);
  require(!impl().names.contains(name), "the block already has a child or a parameter named '{}'",
          name);
}

void Block::adopt(std::string name, std::unique_ptr<Block> child) {
  require(child != nullptr, "add: the child '{}' is a null pointer", name);
  check_new_name(name);
  Impl& added = child->impl();
  require(added.parent == nullptr, "add: the child '{}' was moved out of another block", name);
  added.parent = &impl();
  impl().names.insert(name);
  added.name = std::move(name);
  impl().children.push_back(std::move(child));
  impl().note_structure_change();
}

Parameter& Block::param(std::string name, Shape shape, const ParameterOptions& options) {
  check_new_name(name);
  require(std::all_of(shape.begin(), shape.end(), [](std::int64_t extent) { return extent >= -1; }),
          "parameter '{}' cannot have shape {}: an extent is 0 or more, or -1 if it is deferred",
          name, shape);
  impl().names.insert(name);
  auto cell = std::make_shared<Cell>(name, TensorSpec{shape, options.dtype});
  Parameter& made =
      *impl().parameters.emplace_back(impl().make_parameter(std::move(name), std::move(cell)));
  made.impl().init = options.init;
  made.impl().keeps_float32 = options.keeps_float32;
  made.impl().set_differentiable(options.differentiable);
  impl().note_structure_change();
  return made;
}

std::size_t Block::num_children() const { return impl().children.size(); }

Block& Block::child(std::size_t index) const {
  require(index < num_children(), "there is no child {}: the block has {}", index, num_children());
  return *impl().children[index];
}

}  // namespace parton
