operator_sources = files(
  'blas.cc',
  'functions.cc',
  'optimizers.cc',
  'strided.cc',
)
subdir('tensor')
subdir('nn')
subdir('contrib')
