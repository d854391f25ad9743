library_sources += files(
  'counters.cc',
  'dtype.cc',
  'error.cc',
  'options.cc',
  'process_mutex.cc',
  'processors.cc',
  'registry.cc',
  'shape.cc',
  'storage.cc',
  'text.cc',
  'threads.cc',
  'version.cc',
)
