test_sources += files(
  'attention_test.cc',
  'core_operators_test.cc',
  'empty_batch_test.cc',
  'extremes_test.cc',
  'lowerings_test.cc',
  'operators_test.cc',
  'recurrent_test.cc',
  'vector_kernels_test.cc',
)
