// What the rules for convolution and pooling share.
#pragma once

#include "compiler/rules.h"
#include "kernels/geometry.h"

namespace parton::hpu {

Objection unless_plain_window(const Node& node);
/// Of the node's window, from its first input to a response of shape `y`.
Geometry geometry_of(const Node& node, const Shape& y);

}  // namespace parton::hpu
