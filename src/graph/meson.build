library_sources += files(
  'analysis.cc',
  'inference.cc',
  'node.cc',
  'operator.cc',
  'rewrite.cc',
  'shape_rule.cc',
  'symbol.cc',
)
