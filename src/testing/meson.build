library_sources += files(
  'case_builder.cc',
  'cases.cc',
  'check_backend.cc',
  'check_report.cc',
  'comparison.cc',
  'core_moves.cc',
  'examiner.cc',
  'launch_checks.cc',
  'moves.cc',
  'programs.cc',
)
