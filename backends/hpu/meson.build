highway = dependency('libhwy', version: '>=1.0.3', include_type: 'system', required: get_option('hpu'))

if highway.found()
  # Each includes itself once for each instruction set, so it cannot be joined with other files.
  # The narrow routines round each step as the default kernels do.
  routines = []
  foreach name, flags : {'isa': [], 'narrow': ['-ffp-contract=off']}
    routines += static_library(
      'hpu_' + name,
      'simd' / name + '.cc',
      cpp_args: flags,
      dependencies: highway,
      gnu_symbol_visibility: 'inlineshidden',
      pic: true,
      override_options: backend_optimization + ['unity=off'],
    )
  endforeach

  linked_libraries += highway
  backends += {
    'hpu': {
      'sources': files(
        'emit/attention.cc',
        'emit/emitter.cc',
        'emit/layers.cc',
        'emit/lines.cc',
        'emit/movement.cc',
        'emit/rounding.cc',
        'graph/channels_last.cc',
        'graph/constants.cc',
        'graph/graph.cc',
        'graph/import.cc',
        'graph/importer.cc',
        'kernels/attention.cc',
        'kernels/attention_panel.cc',
        'kernels/batch_product.cc',
        'kernels/block_code.cc',
        'kernels/block_copy.cc',
        'kernels/channel_map.cc',
        'kernels/code_windows.cc',
        'kernels/col2im.cc',
        'kernels/direct.cc',
        'kernels/elementwise.cc',
        'kernels/filter_gradient.cc',
        'kernels/filters.cc',
        'kernels/grouped.cc',
        'kernels/indexing.cc',
        'kernels/integer_panels.cc',
        'kernels/line_winograd.cc',
        'kernels/moments.cc',
        'kernels/narrow_direct.cc',
        'kernels/padding.cc',
        'kernels/pair_panels.cc',
        'kernels/pipeline.cc',
        'kernels/planes.cc',
        'kernels/rounding.cc',
        'kernels/rows.cc',
        'kernels/siblings.cc',
        'kernels/stored_panels.cc',
        'kernels/sums.cc',
        'kernels/uneven_tiles.cc',
        'kernels/window.cc',
        'kernels/winograd.cc',
        'passes/algorithms.cc',
        'passes/average_first.cc',
        'passes/bfloat16.cc',
        'passes/chains.cc',
        'passes/epilogues.cc',
        'passes/formulas.cc',
        'passes/layouts.cc',
        'passes/narrow_values.cc',
        'passes/simplify.cc',
        'passes/subsampling.cc',
        'passes/sums_of_steps.cc',
        'passes/tuning.cc',
        'passes/volumes.cc',
        'plugin.cc',
        'prepared.cc',
        'processor.cc',
        'program.cc',
        'settings.cc',
        'view.cc',
      ),
      'include_directories': include_directories('.'),
      'link_whole': routines,
      'dependencies': [fmt, highway, parton],
    },
  }
endif
