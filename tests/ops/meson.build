test_sources += files(
  'mxnet_answers_test.cc',
)
