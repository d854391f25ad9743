operator_sources += files(
  'anchors.cc',
  'arithmetic.cc',
  'attention.cc',
  'boxes.cc',
  'deformable.cc',
  'hawkes.cc',
  'matching.cc',
  'moved_regions.cc',
  'regions.cc',
  'sketches.cc',
  'vision.cc',
)
