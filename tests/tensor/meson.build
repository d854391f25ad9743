test_sources += files(
  'tensor_test.cc',
)
