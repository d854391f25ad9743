private_headers = include_directories('.')

library_sources = []
foreach room : ['base', 'graph', 'tensor', 'ops', 'formats', 'partition', 'runtime', 'gluon', 'profiler']
  subdir(room)
endforeach
if not inference_only
  subdir('testing')
endif

library_parts = [
  # The default kernels are plain loops that count on the compiler to vectorize them.
  static_library(
    'operators',
    operator_sources,
    cpp_args: cxx.get_supported_arguments('-fvect-cost-model=dynamic', '-fno-trapping-math'),
    include_directories: [public_headers, private_headers],
    dependencies: [blas, fmt],
    gnu_symbol_visibility: 'inlineshidden',
  ),
  static_library(
    'dmlc_bridge',
    'base/dmlc_bridge.cc',
    include_directories: [public_headers, private_headers],
    dependencies: dmlc,
    override_options: ['cpp_std=c++17'],
    gnu_symbol_visibility: 'inlineshidden',
  ),
]
