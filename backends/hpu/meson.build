highway = dependency('libhwy', version: '>=1.0.3', include_type: 'system', required: get_option('hpu'))

if highway.found()
  backends += {
    'hpu': {
      'sources': files(
        'compiler/batch_norm.cc',
        'compiler/convolution.cc',
        'compiler/fusion.cc',
        'compiler/layer_norm.cc',
        'compiler/lowering.cc',
        'compiler/movement.cc',
        'compiler/normalization.cc',
        'compiler/pointwise.cc',
        'compiler/pooling.cc',
        'compiler/products.cc',
        'compiler/sum.cc',
        'compiler/tuning.cc',
        'compiler/windows.cc',
        'kernels/batch_product.cc',
        'kernels/block_copy.cc',
        'kernels/direct.cc',
        'kernels/elementwise.cc',
        'kernels/filter_gradient.cc',
        'kernels/folding.cc',
        'kernels/moments.cc',
        'kernels/pipeline.cc',
        'kernels/rows.cc',
        'kernels/scatter.cc',
        'kernels/sums.cc',
        'kernels/uneven_tiles.cc',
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
