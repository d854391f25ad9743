test_sources += files(
  'carving_test.cc',
  'passes_test.cc',
  'plugins_test.cc',
)
