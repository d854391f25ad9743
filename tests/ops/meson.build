test_sources += files(
  'mxnet_answers_test.cc',
  'tensor_operators_test.cc',
)
