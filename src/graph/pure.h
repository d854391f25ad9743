#pragma once

#include <memory>

#include <parton/operator.h>

namespace parton {

/// `op` as it acts in one mode, with its effects in the open: a random key is one more input, an
/// int64, and what it observed for each state is one more output. It has no gradient.
std::shared_ptr<const Operator> as_pure_function(const Operator& op, bool training);

}  // namespace parton
