#pragma once

#include "partition/mxnet/library.h"

namespace parton::mxnet {

/// An operator's functions, for the CPU. Those that the extension has not set are null.
struct Callbacks {
  LibraryPtr library;
  Callback forward = nullptr;
  Callback backward = nullptr;
  Callback create_state = nullptr;
  Callback parse = nullptr;
  Callback infer_type = nullptr;
  Callback infer_storage = nullptr;
  Callback infer_shape = nullptr;
  Callback mutate = nullptr;

  bool has_backward() const { return backward != nullptr || create_state != nullptr; }
};

void register_subgraph_operator(const std::string& name, const Callbacks& callbacks);

/// Registers the ordinary operators, and a backend for each subgraph operator.
void register_operators(const LibraryPtr& library);

}  // namespace parton::mxnet
