test_sources += files(
  'indices_test.cc',
  'linalg_test.cc',
  'mxnet_answers_test.cc',
  'tensor_operators_test.cc',
)
