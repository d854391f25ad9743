#include "tensor/dispatch/mode.h"

#include <utility>

#include <parton/autograd.h>

#include "base/error.h"
#include "tensor/tracing/trace.h"

namespace parton {
namespace {

thread_local bool in_training = false;
thread_local bool in_recording = false;
thread_local int open_scopes = 0;

}  // namespace

bool training_mode() { return in_training; }

bool recording_mode() { return in_recording; }

RecordingSwitch::RecordingSwitch(bool recording) : ScopedValue(in_recording, recording) {}

bool autograd::is_recording() {
  require(Trace::current() == nullptr,
          "a hybridized forward cannot ask whether it is recorded, or change that: one trace "
          "serves both; use detach() or is_training()");
  return in_recording;
}

autograd::RecordScope::RecordScope(bool recording, bool training)
    : ModeScope(training), was_recording_(is_recording()) {
  in_recording = recording;
}

autograd::RecordScope::~RecordScope() { in_recording = was_recording_; }

int mode_scope_depth() { return open_scopes; }

bool autograd::is_training() {
  if (Trace* const trace = Trace::current()) trace->guard_mode();
  return in_training;
}

autograd::ModeScope::ModeScope(bool training)
    : was_training_(std::exchange(in_training, training)) {
  ++open_scopes;
}

autograd::ModeScope::~ModeScope() {
  in_training = was_training_;
  --open_scopes;
}

}  // namespace parton
