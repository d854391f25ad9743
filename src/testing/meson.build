library_sources += files(
  'case_builder.cc',
  'check_backend.cc',
  'moves.cc',
)
