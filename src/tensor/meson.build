library_sources += files(
  'backward.cc',
  'cell.cc',
  'compare.cc',
  'derived.cc',
  'eager.cc',
  'gradient_slot.cc',
  'invoke.cc',
  'mode.cc',
  'random_keys.cc',
  'tape.cc',
  'tensor.cc',
  'trace.cc',
)
