test_sources += files(
  'empty_batch_test.cc',
  'extremes_test.cc',
  'operators_test.cc',
  'recurrent_test.cc',
)
