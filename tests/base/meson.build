test_sources += files(
  'threads_test.cc',
  'values_test.cc',
)
