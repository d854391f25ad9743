// Each thread's operators that a lazy device has not run yet.
#pragma once

#include <memory>
#include <string_view>

#include "base/storage.h"
#include "tensor/lazy/accelerator.h"

namespace parton {

/// The keys of Metrics::flushes_by_cause.
namespace flush_cause {
inline constexpr std::string_view mark = "mark_step";
inline constexpr std::string_view mark_in_backward = "mark_step, mirrored in backward";
inline constexpr std::string_view read = "a value was read";
inline constexpr std::string_view dynamic = "a shape or a branch depended on data";
inline constexpr std::string_view operator_limit = "max_pending_operators";
inline constexpr std::string_view byte_limit = "max_pending_megabytes";
inline constexpr std::string_view not_lazy = "lazy=false";
inline constexpr std::string_view move = "a move to the CPU";
inline constexpr std::string_view hybridized = "a hybridized block";
inline constexpr std::string_view other_device = "another device";
}  // namespace flush_cause

/// One result of a pending graph. The graph computes only those that someone still holds.
class PendingValue;

/// Flushes the value's graph, whichever thread built it, and returns the elements. Throws if an
/// operator that the value depends on has failed.
std::shared_ptr<Storage> storage_of(const PendingValue& value);
/// Marks a parameter's new value, which must be computed even if its device runs out of memory.
void mark_as_weight(PendingValue& value);
/// Whether reading the tensor would run a graph.
bool is_pending(const Tensor& tensor);

/// Appends an operator without effects to this thread's graph, and returns its results.
Tensors append_pending(Accelerator& accelerator, const std::shared_ptr<const Operator>& op,
                       const Invocation& invocation, const Tensors& inputs,
                       const TensorSpecs& outputs);

bool has_pending_graph();
/// Runs this thread's graph, if it has one. If an operator fails, only the values that depend on it
/// are lost, and then it throws. If the device fails, or memory runs out, it throws and no value is
/// lost: the graph runs again when one is read.
void flush_pending(std::string_view cause);

/// How often this thread has called mark_step().
std::uint64_t marks_passed();

}  // namespace parton
