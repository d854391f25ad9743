// What a model remembers of earlier tokens.
#pragma once

#include <cstdint>
#include <memory>

#include <parton/tensor.h>

namespace parton {

/// The keys and values of all causal attention layers of a model, for the tokens so far. Pass it to
/// each call: `net(ids, cache)`. It stays on the device that computed it, and is updated in place.
/// A copy is independent of the original. One thread at a time may use a cache.
class PARTON_API KVCache {
 public:
  /// The cache grows by doubling, and each new capacity is a new shape to compile for. So give the
  /// number of tokens to make room for, if that is known.
  explicit KVCache(std::int64_t capacity = 0);
  KVCache(const KVCache& other);
  KVCache& operator=(const KVCache& other);
  ~KVCache();

  /// How many tokens of each sequence it holds, and has room for. Both throw inside a forward,
  /// since one trace serves every length.
  std::int64_t length() const;
  std::int64_t capacity() const;
  /// Forgets the tokens from position `length` on. Throws if it holds fewer than `length`.
  void truncate(std::int64_t length);
  /// Empties the cache, so that it can serve another batch size or model.
  void clear() { truncate(0); }

  /// Inside a forward: false if the caller passed no cache, in which case nothing is stored.
  bool is_active() const;
  /// Inside a forward: the positions in the text of the tokens along axis 1 of `x`, which follow
  /// the cached ones, as a float32 vector.
  Tensor positions(const Tensor& x) const;

  struct Impl;
  explicit KVCache(std::unique_ptr<Impl> impl);
  /// For the library's own use.
  Impl& impl() const { return *impl_; }

 private:
  std::unique_ptr<Impl> impl_;
};

}  // namespace parton
