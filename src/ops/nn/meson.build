operator_sources += files(
  'backward_kernel.cc',
  'convolution.cc',
  'ctc.cc',
  'heads.cc',
  'margins.cc',
  'normalization.cc',
  'pooling.cc',
  'recurrent.cc',
  'rescaling.cc',
  'resize.cc',
  'softmax.cc',
  'warp.cc',
)
