library_sources += files(
  'attention.cc',
  'basic.cc',
  'cells.cc',
  'normalization.cc',
  'recurrent.cc',
  'spatial.cc',
)
