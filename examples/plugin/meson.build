# The whole build of three plugins. It needs an installed Parton, and nothing from its source tree.
project('plugins', 'cpp', default_options: ['cpp_std=c++20', 'optimization=2', 'debug=false'])

parton = dependency('parton')

plugins = {}
foreach name : ['explog', 'mock', 'plain']
  plugins += {
    name: shared_module(
      name,
      name + '.cc',
      name_prefix: '',
      dependencies: parton,
      install: true,
      install_dir: parton.get_variable('backenddir'),
    ),
  }
endforeach

foreach program, name : {'chain': 'explog', 'whole_models': 'plain'}
  test(program, executable(program, program + '.cc', dependencies: parton), args: plugins[name], timeout: 300)
endforeach
