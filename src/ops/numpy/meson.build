operator_sources += files(
  'movement.cc',
  'products.cc',
  'statistics.cc',
)
