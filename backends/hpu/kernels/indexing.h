// Gather, scatter, and the kernel of `core.check`.
#pragma once

#include <string>

#include "program.h"

namespace parton::hpu {

// `table` and the other tensor are dense, of three axes, and of any type. The int64 `indices` are
// dense too. They name places on the table's middle axis, and are clamped to it.
void add_gather(Program& program, const View& table, const View& indices, const View& output);
/// Scatters into `table` in place. If it `adds`, the type must be float32 or int64.
void add_index_update(Program& program, bool adds, const View& table, const View& indices,
                      const View& updates);

/// Throws InvalidValue unless all of the dense bool tensor `valid` holds.
void add_check(Program& program, const View& valid, std::string message);

}  // namespace parton::hpu
