test_sources += files(
  'profiler_test.cc',
)
