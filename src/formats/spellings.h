// Operators that MXNet lacks, in files. Each is written as its Operator::mxnet_spelling(), whose
// last node names the operator in hidden attributes.
#pragma once

#include <parton/symbol.h>

namespace parton {

/// With each such operator, at any depth, replaced by its spelling.
Symbol with_spellings(const Symbol& graph);

/// The reverse, for one graph without those nested in it. A spelling that has been edited since it
/// was written stays as it is.
Symbol without_spellings(const Symbol& graph);

}  // namespace parton
