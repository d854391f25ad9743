test_sources += files(
  'block_test.cc',
  'data_test.cc',
  'export_test.cc',
  'steps_test.cc',
  'tracing_test.cc',
  'trainer_test.cc',
  'zoo_test.cc',
)
