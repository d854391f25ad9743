operator_sources += files(
  'coding.cc',
  'core_conversions.cc',
  'core_convolution.cc',
  'core_matmul.cc',
  'layers.cc',
  'mxnet_conversions.cc',
  'mxnet_layers.cc',
  'mxnet_products.cc',
  'mxnet_recurrent.cc',
  'mxnet_weights.cc',
  'ranges.cc',
)
