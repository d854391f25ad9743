library_sources += files(
  'attention.cc',
  'basic.cc',
  'normalization.cc',
  'spatial.cc',
)
