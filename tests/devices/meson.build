test_sources += files(
  'device_failures_test.cc',
  'device_memory_test.cc',
  'device_profile_test.cc',
  'device_training_test.cc',
  'residence_test.cc',
  'stored_recipes_test.cc',
)
