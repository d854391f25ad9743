#pragma once

#include "base/scoped_value.h"

namespace parton {

/// This thread's mode. Unlike autograd::is_training(), it does not tie the current trace to that
/// mode.
bool training_mode();
/// Whether this thread records. Unlike autograd::is_recording(), it does not throw inside a trace.
bool recording_mode();

/// Switches recording alone, while it lives.
struct RecordingSwitch : ScopedValue<bool> {
  explicit RecordingSwitch(bool recording);
};

/// How many autograd::ModeScope objects are alive on this thread.
int mode_scope_depth();

}  // namespace parton
