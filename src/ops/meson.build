operator_sources = files(
  'blas.cc',
  'functions.cc',
  'movement_functions.cc',
  'optimizers.cc',
  'strided.cc',
)
subdir('tensor')
subdir('numpy')
subdir('nn')
subdir('contrib')
