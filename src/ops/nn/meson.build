operator_sources += files(
  'convolution.cc',
  'normalization.cc',
  'pooling.cc',
  'softmax.cc',
)
