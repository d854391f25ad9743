library_sources += files(
  'control_converters.cc',
  'conversion.cc',
  'graph_builder.cc',
  'import.cc',
  'layer_converters.cc',
  'messages.cc',
  'node_order.cc',
  'plain_converters.cc',
  'qlinear_converters.cc',
  'quantized_layers.cc',
  'sequence_converters.cc',
  'shape_formula.cc',
  'stored_tensors.cc',
)
subdir('export')
