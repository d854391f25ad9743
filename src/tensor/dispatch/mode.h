#pragma once

namespace parton {

/// This thread's mode, without tripping a trace's guard.
bool training_mode();
/// Whether this thread records, without the check for a trace.
bool recording_mode();

/// Switches recording alone, while it lives.
class RecordingSwitch {
 public:
  explicit RecordingSwitch(bool recording);
  RecordingSwitch(const RecordingSwitch&) = delete;
  RecordingSwitch& operator=(const RecordingSwitch&) = delete;
  ~RecordingSwitch();

 private:
  bool was_recording_;
};

/// How many autograd::ModeScope objects are alive on this thread.
int mode_scope_depth();

}  // namespace parton
