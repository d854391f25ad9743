# Debian's oneDNN has no pkg-config file.
dnnl = cxx.find_library('dnnl', has_headers: 'oneapi/dnnl/dnnl.hpp', required: wants_onednn)
openmp = dependency('openmp', required: wants_onednn)

if dnnl.found() and openmp.found()
  dnnl_version = []
  foreach part : ['MAJOR', 'MINOR']
    dnnl_version += cxx.get_define('DNNL_VERSION_' + part, prefix: '#include <oneapi/dnnl/dnnl_version.h>')
  endforeach
  assert('.'.join(dnnl_version).version_compare('>=2.6'), 'oneDNN must be version 2.6 or later; or set -Donednn=disabled')
  # Clang 14 warns where it leaves an `omp simd` loop as it is.
  simd_is_a_hint = declare_dependency(compile_args: cxx.get_supported_arguments('-Wno-pass-failed'))
  linked_libraries += [dnnl, openmp]
  backends += {
    'onednn': {
      'sources': files('layer.cc', 'plugin.cc', 'primitives.cc', 'range.cc', 'recipe.cc'),
      'dependencies': [dnnl, openmp, parton, simd_is_a_hint],
    },
  }
endif
