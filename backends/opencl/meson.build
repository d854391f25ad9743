opencl = dependency('OpenCL', version: '>=1.2', include_type: 'system', required: wants_opencl)

if opencl.found()
  linked_libraries += opencl
  backends += {
    'opencl': {
      'sources': files(
        'driver/api.cc',
        'driver/binaries.cc',
        'driver/device.cc',
        'driver/programs.cc',
        'driver/recipe.cc',
        'generator/expression.cc',
        'generator/functions.cc',
        'generator/import.cc',
        'generator/kernels/elementwise.cc',
        'generator/kernels/lines.cc',
        'generator/kernels/ordering.cc',
        'generator/kernels/product.cc',
        'generator/kernels/team.cc',
        'generator/layout.cc',
        'generator/plan.cc',
        'generator/rules/axis_rules.cc',
        'generator/rules/elementwise_rules.cc',
        'generator/rules/movement_rules.cc',
        'generator/rules/sampling.cc',
        'generator/rules/window_rules.cc',
        'generator/schedule.cc',
        'generator/source.cc',
        'plugin.cc',
      ),
      'include_directories': include_directories('.'),
      'dependencies': [opencl, parton],
    },
  }
endif
