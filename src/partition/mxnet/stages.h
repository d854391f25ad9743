// An extension's partitioners and passes, as stages of Parton's backends.
#pragma once

#include <string>

#include <parton/backend.h>

#include "partition/mxnet/library.h"

namespace parton::mxnet {

/// An extension's partitioner. It has either `supported_ops` or `create_selector`.
struct Strategy {
  LibraryPtr library;
  Callback supported_ops = nullptr;
  Callback create_selector = nullptr;
  Callback review = nullptr;
  std::string subgraph_op{};
};
void add_strategy(Backend& backend, const Strategy& strategy);

void add_pass(Backend& backend, const LibraryPtr& library, Callback pass);

}  // namespace parton::mxnet
