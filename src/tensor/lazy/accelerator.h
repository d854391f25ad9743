// The interface between pending graphs and the lazy devices that run them.
#pragma once

#include <cstddef>

#include <parton/symbol.h>

namespace parton {

/// Names and numbers the operators of a pending graph. That is put off until a compilation or an
/// error needs it.
Symbol with_operators_named(const Symbol& pending);

/// A backend with the options that load_module() gave it. It lives as long as the process.
class Accelerator {
 public:
  struct Limits {
    bool lazy;
    std::size_t pending_operators;
    std::size_t pending_bytes;
  };

  explicit Accelerator(const Limits& limits) : limits(limits) {}
  virtual ~Accelerator() = default;

  /// Computes the outputs of a pure graph. The inputs are donated: unless it throws, it may have
  /// overwritten those whose storage nobody else holds. Threads may call it at once.
  virtual Tensors launch(const Symbol& graph, const Tensors& inputs) = 0;
  virtual bool has_own_memory() const = 0;

  const Limits limits;
};

}  // namespace parton
