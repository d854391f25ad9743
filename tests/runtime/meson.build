test_sources += files(
  'executor_test.cc',
)
