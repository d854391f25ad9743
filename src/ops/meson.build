operator_sources = files(
  'blas.cc',
  'checks.cc',
  'functions.cc',
  'indices.cc',
  'movement_functions.cc',
  'optimizers.cc',
  'shape_values.cc',
  'shapes.cc',
  'strided.cc',
  'without_lowering.cc',
)
subdir('core')
subdir('tensor')
subdir('numpy')
subdir('nn')
subdir('contrib')
subdir('linalg')
