test_sources += files(
  'symbol_test.cc',
)
