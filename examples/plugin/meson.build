# The whole build of two plugins. It needs an installed Parton, and nothing from its source tree.
project('plugins', 'cpp', default_options: ['cpp_std=c++20', 'optimization=2', 'debug=false'])

parton = dependency('parton')

foreach name, program : {'explog': 'chain', 'plain': 'whole_models'}
  plugin = shared_module(
    name,
    name + '.cc',
    name_prefix: '',
    dependencies: parton,
    install: true,
    install_dir: parton.get_variable('backenddir'),
  )
  test(program, executable(program, program + '.cc', dependencies: parton), args: plugin, timeout: 300)
endforeach
