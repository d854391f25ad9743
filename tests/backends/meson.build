test_sources += files(
  'hpu_accuracy_test.cc',
  'hpu_attention_test.cc',
  'hpu_convolution_test.cc',
  'hpu_core_test.cc',
  'hpu_division_test.cc',
  'hpu_integer_test.cc',
  'hpu_options_test.cc',
  'hpu_test.cc',
  'hpu_training_test.cc',
  'onednn_test.cc',
  'quantize_calibration_test.cc',
  'quantize_test.cc',
)
