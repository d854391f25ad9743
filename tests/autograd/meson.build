test_sources += files(
  'gradients_test.cc',
  'tape_test.cc',
)
