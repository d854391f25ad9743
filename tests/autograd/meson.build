test_sources += files(
  'gradients_test.cc',
  'hooks_test.cc',
  'reach_test.cc',
  'tape_test.cc',
)
