test_sources += files(
  'arena_test.cc',
  'carving_test.cc',
  'check_backend_test.cc',
  'passes_test.cc',
  'plugins_test.cc',
  'report_test.cc',
)
