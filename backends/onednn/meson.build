# Debian's oneDNN has no pkg-config file.
dnnl = cxx.find_library('dnnl', has_headers: 'oneapi/dnnl/dnnl.hpp', required: get_option('onednn'))
openmp = dependency('openmp', required: get_option('onednn'))

if dnnl.found() and openmp.found()
  backends += {
    'onednn': {
      'sources': files('layer.cc', 'plugin.cc', 'primitives.cc', 'range.cc', 'recipe.cc'),
      'dependencies': [dnnl, openmp, parton],
    },
  }
endif
