#include <algorithm>
#include <bit>

#include <parton/ops.h>

#include "base/error.h"
#include "gluon/cache_impl.h"
#include "ops/call.h"
#include "tensor/dispatch/conversion.h"
#include "tensor/dispatch/eager.h"
#include "tensor/dispatch/observer.h"
#include "tensor/lazy/placement.h"
#include "tensor/tracing/trace.h"
#include "tensor/values/tensor_impl.h"

namespace parton {
namespace {

using CacheRole = KVCache::Impl::Role;

constexpr int token_axis = 3;
constexpr std::int64_t least_cache_capacity = 64;
constexpr std::int64_t most_cached_tokens = 1 << 24;  // Positions are float32.

KVCache::Impl& of_caller(KVCache::Impl& cache, const char* call) {
  require(cache.role == CacheRole::callers,
          "a forward cannot call {}() on its cache; positions() says where its tokens stand", call);
  return cache;
}

Tensor length_tensor(std::int64_t length) { return Tensor::from(std::vector{length}, {1}); }

// A larger copy of the entries, or an undefined tensor if they have room for `added`.
Tensor with_more_room(const KVCache::Impl& cache, const Tensor& added) {
  Shape more = added.shape();
  const std::int64_t needed = cache.length + more[token_axis];
  require(needed <= most_cached_tokens, "a KVCache holds at most {} tokens", +most_cached_tokens);
  const std::int64_t present = cache.entries.defined() ? cache.entries.shape()[token_axis] : 0;
  if (needed <= present) return {};
  const auto rounded = static_cast<std::int64_t>(std::bit_ceil<std::uint64_t>(needed));
  more[token_axis] =
      (needed <= cache.reserved ? cache.reserved : std::max(rounded, least_cache_capacity)) -
      present;
  const Tensor zero = placed(zeros({1, 1, 1, 1, 1}, added.dtype()), placement_of({added}));
  return present == 0 ? broadcast_to(zero, more)
                      : concat({cache.entries, broadcast_to(zero, more)}, token_axis);
}

// Where nobody else holds `entries`, the result has their memory.
Tensor written_on_host(Tensor& entries, const Tensor& added, const Tensor& length) {
  static const std::shared_ptr<const Operator> write = Operator::create("_write_tokens");
  // A profiler may run a kernel more than once.
  const bool is_own = current_observer == nullptr && is_sole_holder(entries);
  const Tensors operands{entries, added, length};
  EagerCall writing(*write, operands, {entries.spec()}, false, 0, {is_own, false, false});
  writing.run();
  return writing.results[0];
}

void append(KVCache::Impl& cache, const Tensor& added) {
  // storage_of() makes a lazy device compute `added` now, so that a failure leaves the cache alone.
  const bool is_on_device = storage_of(added)->home() != nullptr;
  if (added.shape().num_elements() == 0) return;
  const Tensor length = length_tensor(cache.length);
  if (is_on_device) {
    if (Tensor larger = with_more_room(cache, added); larger.defined()) cache.entries = larger;
    cache.entries = call("_write_tokens", {cache.entries, added, length});
    storage_of(cache.entries);  // Run alone, the update can reuse the old buffer.
  } else {
    const CpuScope here;
    Tensor larger = with_more_room(cache, added);
    cache.entries = written_on_host(larger.defined() ? larger : cache.entries, added, length);
  }
  cache.length += added.shape()[token_axis];
}

}  // namespace

KVCache::KVCache(std::int64_t capacity)
    : impl_(std::make_unique<Impl>(Impl{.role = CacheRole::callers, .reserved = capacity})) {
  require(capacity >= 0 && capacity <= most_cached_tokens,
          "KVCache: the capacity is {}, but must be from 0 to {}", capacity, +most_cached_tokens);
}

KVCache::KVCache(std::unique_ptr<Impl> impl) : impl_(std::move(impl)) {}

KVCache::KVCache(const KVCache& other) : KVCache() { *this = other; }

KVCache& KVCache::operator=(const KVCache& other) {
  require(impl_->role == CacheRole::callers && other.impl_->role == CacheRole::callers,
          "a forward cannot copy or replace its cache; pass it on by reference");
  if (this != &other) *impl_ = *other.impl_;
  return *this;
}

KVCache::~KVCache() = default;

std::int64_t KVCache::length() const { return of_caller(*impl_, "length").length; }

std::int64_t KVCache::capacity() const {
  const Impl& cache = of_caller(*impl_, "capacity");
  return cache.entries.defined() ? cache.entries.shape()[token_axis] : cache.reserved;
}

void KVCache::truncate(std::int64_t length) {
  Impl& cache = of_caller(*impl_, "truncate");
  require(length >= 0 && length <= cache.length, "truncate: got {}, but the cache holds {} tokens",
          length, cache.length);
  cache.length = length;
  if (length == 0) cache.entries = {};
}

bool KVCache::is_active() const { return impl_->role != CacheRole::absent; }

Tensor KVCache::positions(const Tensor& x) const {
  require(impl_->role != CacheRole::callers,
          "positions() is for the cache that a forward gets; outside one, ask for length()");
  const Tensor counted = arange_like(as_dtype(x.detach(), DType::float32), 1);
  return impl_->entries.defined() ? counted + cast(impl_->past_length, DType::float32) : counted;
}

void KVCache::Impl::add(const Tensor& slots) {
  const TensorSpec spec = spec_of(slots);
  if (!added.empty()) {
    const TensorSpec first = spec_of(added[0]);
    require(spec.dtype == first.dtype && spec.shape.slice(1) == first.shape.slice(1),
            "all keys and values in a KVCache need one batch, heads, length, features and type, "
            "but got {} {} after {} {}",
            spec.dtype, spec.shape.slice(1), first.dtype, first.shape.slice(1));
  }
  added.push_back(slots.detach());
  next_slot += spec.shape[0];
}

Tensor KVCache::Impl::all_added() const { return added.size() == 1 ? added[0] : concat(added, 0); }

KVCache absent_cache() {
  return KVCache(std::make_unique<KVCache::Impl>(KVCache::Impl{CacheRole::absent}));
}

KVCache cache_in_forward(const CacheUse& use, const Tensors& past) {
  auto impl = std::make_unique<KVCache::Impl>(
      KVCache::Impl{.role = use.is_active ? CacheRole::forwards : CacheRole::absent,
                    .next_slot = use.first_slot});
  if (use.has_past) {
    impl->entries = past[0];
    impl->past_length = past[1];
  }
  return KVCache(std::move(impl));
}

Tensors continuing(KVCache& cache, FunctionRef<Tensors(KVCache& inner)> forward) {
  require(Trace::current() == nullptr,
          "a hybridized forward must pass on the cache that forward_cached() gave it");
  KVCache::Impl& held = cache.impl();
  Tensors outputs;
  Tensor added;
  {  // The forward's form must let go of the entries before they can be overwritten.
    KVCache inner = cache_in_forward({true, held.entries.defined()},
                                     {held.entries, length_tensor(held.length)});
    outputs = forward(inner);
    const std::int64_t slots = inner.impl().next_slot;
    require(slots > 0, "no attention layer got the cache; forward_cached() must pass it on");
    if (held.entries.defined()) {
      require(slots == held.entries.shape()[0],
              "the cache holds the keys of {} layers, but this call has {}; clear() it first",
              held.entries.shape()[0] / 2, slots / 2);
    }
    added = inner.impl().all_added();
  }
  append(held, added);
  return outputs;
}

}  // namespace parton
