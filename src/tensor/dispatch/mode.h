#pragma once

#include "base/scoped_value.h"

namespace parton {

/// This thread's mode, without tripping a trace's guard.
bool training_mode();
/// Whether this thread records, without the check for a trace.
bool recording_mode();

/// Switches recording alone, while it lives.
struct RecordingSwitch : ScopedValue<bool> {
  explicit RecordingSwitch(bool recording);
};

/// How many autograd::ModeScope objects are alive on this thread.
int mode_scope_depth();

}  // namespace parton
