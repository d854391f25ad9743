#pragma once

#include <algorithm>
#include <string>
#include <string_view>
#include <vector>

#include <parton/symbol.h>

#include "base/error.h"

namespace parton {

/// A block's flags with their defaults, and what the library adds to them.
struct ExecutorFlags {
  bool partition_if_dynamic = true;
  bool static_alloc = false;
  bool static_shape = false;
  int inline_limit = 2;
  int forward_bulk_size = 15;
  int backward_bulk_size = 15;
  /// Every operator on a default kernel is a fallback, even in a graph without subgraphs.
  bool counts_fallbacks = false;
  /// No call caches weights, so that the optimizer is their sole owner and can update them in
  /// place.
  bool weights_change = false;
  /// The backends whose subgraphs must not run on the default kernels.
  std::vector<std::string> strict_backends{};

  /// Copies the flags that are set in a BlockFlags. Throws for an invalid value or combination.
  template <class Flags>
  void update(const Flags& given) {
    const auto take = [](const char* name, auto& flag, const auto& value) {
      flag = value.value_or(flag);
      require(static_cast<int>(flag) >= 0, "{} is {}, but must be 0 or more", name, flag);
    };
    take("partition_if_dynamic", partition_if_dynamic, given.partition_if_dynamic);
    take("static_alloc", static_alloc, given.static_alloc);
    take("static_shape", static_shape, given.static_shape);
    take("inline_limit", inline_limit, given.inline_limit);
    take("forward_bulk_size", forward_bulk_size, given.forward_bulk_size);
    take("backward_bulk_size", backward_bulk_size, given.backward_bulk_size);
    require(static_alloc || !static_shape,
            "static_shape binds addresses ahead, so it needs static_alloc too");
  }

  /// The message for running the node on the default kernels, if it is a subgraph of one of the
  /// strict backends, and otherwise nothing.
  std::string strict_violation(const Node& node, std::string_view reason) const {
    const Subgraph* const subgraph = node.subgraph();
    if (subgraph == nullptr || std::ranges::count(strict_backends, subgraph->backend) == 0)
      return "";
    return fmt::format("backend '{}': strict: subgraph '{}' would run on the default kernels: {}",
                       subgraph->backend, node.name(), reason);
  }
};

}  // namespace parton
