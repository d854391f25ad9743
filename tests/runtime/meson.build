test_sources += files(
  'bodies_test.cc',
  'control_flow_test.cc',
  'disk_cache_test.cc',
  'effects_test.cc',
  'executor_test.cc',
  'failures_test.cc',
  'lazy_test.cc',
  'reuse_test.cc',
  'varying_shapes_test.cc',
)
