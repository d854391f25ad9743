operator_sources += files(
  'backward_kernel.cc',
  'convolution.cc',
  'ctc.cc',
  'margins.cc',
  'normalization.cc',
  'pooling.cc',
  'recurrent.cc',
  'resize.cc',
  'softmax.cc',
  'warp.cc',
)
