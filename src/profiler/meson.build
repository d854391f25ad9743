library_sources += files(
  'collectors.cc',
  'comparison.cc',
  'os_collector.cc',
  papi.found() ? 'papi_collector.cc' : 'papi_missing.cc',
  'profile.cc',
  'report.cc',
  'sysfs_collector.cc',
  'table.cc',
  'time_evaluator.cc',
  'watch.cc',
)
