library_sources += files(
  'attention.cc',
  'basic.cc',
  'cells.cc',
  'diagnosis.cc',
  'labels.cc',
  'normalization.cc',
  'recurrent.cc',
  'spatial.cc',
)
