test_sources += files(
  'shape_values_test.cc',
  'symbol_test.cc',
)
