test_sources += files(
  'control_flow_test.cc',
  'disk_cache_test.cc',
  'executor_test.cc',
  'failures_test.cc',
  'lazy_test.cc',
)
