test_sources += files(
  'symbol_json_test.cc',
  'tensor_files_test.cc',
)
