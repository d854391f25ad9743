highway = dependency('libhwy', include_type: 'system', required: get_option('hpu'))

if highway.found()
  backends += {
    'hpu': {
      'sources': files(
        'compiler/fusion.cc',
        'compiler/layer_norm.cc',
        'compiler/layers.cc',
        'compiler/lowering.cc',
        'compiler/movement.cc',
        'compiler/pointwise.cc',
        'compiler/sum.cc',
        'compiler/windows.cc',
        'kernels/batch_product.cc',
        'kernels/direct.cc',
        'kernels/elementwise.cc',
        'kernels/folding.cc',
        'kernels/rows.cc',
        'kernels/sums.cc',
        'kernels/window.cc',
        'kernels/winograd.cc',
        'plugin.cc',
        'program.cc',
        'settings.cc',
        'simd/isa.cc',
        'view.cc',
      ),
      'include_directories': include_directories('.'),
      'dependencies': [fmt, highway, parton],
    },
  }
endif
