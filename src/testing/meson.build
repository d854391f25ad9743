library_sources += files(
  'case_builder.cc',
  'cases.cc',
  'check_backend.cc',
  'moves.cc',
)
