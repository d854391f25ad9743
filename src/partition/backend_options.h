// Checking the kwargs of a call.
#pragma once

#include <string>
#include <string_view>
#include <vector>

#include <parton/backend.h>

namespace parton {

/// Whether `name` is one of the explicit flags of hybridize() and optimize_for().
bool is_flag_name(std::string_view name);

/// Throws, with the valid names, unless `backend` takes these kwargs.
void check_options(const Backend& backend, const Options& kwargs);

/// `kwargs` and the defaults of what `backend` declares.
Options with_defaults(const Backend& backend, Options kwargs);

struct ReservedOptions {
  explicit ReservedOptions(const Options& options);

  /// The entry of `exclude` that covers the node, or null.
  const std::string* excluding(const Node& node) const;

  int min_subgraph_size;
  std::vector<std::string> exclude;
  bool strict;
  bool verify;
};

}  // namespace parton
