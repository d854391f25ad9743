test_sources += files(
  '../fuzz/main.cc',  # Only tools/fuzz calls it, but this keeps it compiling and linted.
  '../fuzz/targets.cc',
  'array_choices_test.cc',
  'exchange_test.cc',
  'imports_test.cc',
  'onnx_export_test.cc',
  'onnx_import_test.cc',
  'release_0_2_test.cc',
  'symbol_json_test.cc',
  'tensor_files_test.cc',
)
