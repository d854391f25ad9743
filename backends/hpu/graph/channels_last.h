// Predicts which values hpu will store channels-last, before it has compiled them.
#pragma once

#include <vector>

#include <parton/symbol.h>

namespace parton::hpu {

/// For each node of a core graph, whether its result is an image that hpu keeps channels-last.
std::vector<bool> channels_last_images(const Symbol& graph);

}  // namespace parton::hpu
