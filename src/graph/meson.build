library_sources += files(
  'analysis.cc',
  'inference.cc',
  'node.cc',
  'open_extents.cc',
  'operator.cc',
  'pure.cc',
  'rewrite.cc',
  'shape_rule.cc',
  'symbol.cc',
  'symbol_builder.cc',
  'uses.cc',
)
