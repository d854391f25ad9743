// The two forms of a KVCache: the caller's, and the one that a forward gets.
#pragma once

#include <cstdint>

#include <parton/function_ref.h>
#include <parton/kv_cache.h>

namespace parton {

/// The names of a graph's last two inputs, if its cache holds tokens.
inline constexpr const char* cache_input_name = "cache";
inline constexpr const char* cache_length_name = "cache_length";

/// The facts about a call's cache that select a trace.
struct CacheUse {
  bool is_active = false;
  bool has_past = false;
  std::int64_t first_slot = 0;  ///< Earlier slots belong to blocks that were called earlier.
  bool operator==(const CacheUse& other) const = default;
};

/// A forward only reads the cache, and collects what is to be added. So its graph is pure, and the
/// caller's cache changes in one step, after the call has succeeded.
struct [[gnu::visibility("hidden")]] KVCache::Impl {
  enum class Role { callers, forwards, absent };

  Role role;
  /// Slots x batch x heads x capacity x features, where each layer has a slot for its keys and the
  /// next for its values. Undefined while it holds no token.
  Tensor entries{};

  // Only in the caller's form.
  std::int64_t length = 0;
  std::int64_t reserved = 0;

  // Only in a forward's form.
  Tensor past_length{};  ///< One int64, if there are entries.
  std::int64_t next_slot = 0;
  Tensors added{};  ///< In the layout of the entries, for the slots in order.

  CacheUse use() const { return {role == Role::forwards, entries.defined(), next_slot}; }
  /// The entries and their length, or nothing.
  Tensors past() const { return entries.defined() ? Tensors{entries, past_length} : Tensors(); }
  void add(const Tensor& slots);
  /// All that was added, as one tensor.
  Tensor all_added() const;
};

/// The inactive cache that a forward gets if its caller passed none.
KVCache absent_cache();
/// The cache that a forward gets. `past` is as Impl::past() gives it.
KVCache cache_in_forward(const CacheUse& use, const Tensors& past);

/// Runs `forward` on a forward's form of the caller's `cache`, and then appends what it has added.
Tensors continuing(KVCache& cache, FunctionRef<Tensors(KVCache& inner)> forward);

}  // namespace parton
