library_sources += files(
  'cached_op.cc',
  'differentiate.cc',
  'metrics.cc',
  'plan.cc',
  'recorder.cc',
  'schedule.cc',
  'weights.cc',
  'workspace.cc',
)
