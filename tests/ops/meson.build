test_sources += files(
  'core_operators_test.cc',
  'indices_test.cc',
  'linalg_test.cc',
  'lowered_operator_test.cc',
  'lowering_cases.cc',
  'lowering_test.cc',
  'mxnet_answers_test.cc',
  'mxnet_quantized_test.cc',
  'quantized_test.cc',
  'tensor_operators_test.cc',
)
