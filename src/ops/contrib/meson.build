operator_sources += files(
  'anchors.cc',
  'attention.cc',
  'boxes.cc',
  'deformable.cc',
  'regions.cc',
  'vision.cc',
)
