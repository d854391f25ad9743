operator_sources += files(
  'binary.cc',
  'creation.cc',
  'indexing.cc',
  'matrix.cc',
  'random.cc',
  'rearrange.cc',
  'reduce.cc',
  'reshape.cc',
  'unary.cc',
)
