test_sources += files(
  'block_test.cc',
  'captures_test.cc',
  'checks_test.cc',
  'concurrency_test.cc',
  'data_test.cc',
  'export_test.cc',
  'precision_test.cc',
  'steps_test.cc',
  'tracing_test.cc',
  'trainer_test.cc',
  'zoo_test.cc',
)
