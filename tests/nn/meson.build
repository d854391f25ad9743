test_sources += files(
  'operators_test.cc',
  'recurrent_test.cc',
)
