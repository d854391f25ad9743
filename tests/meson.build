catch2 = dependency('catch2', include_type: 'system', required: get_option('tests'))
if not catch2.found()
  subdir_done()
endif

subdir('plugins')

test_args = [
  '-DPARTON_FIXTURES="@0@"'.format(meson.current_source_dir() / 'fixtures'),
  '-DPARTON_TEST_PLUGINS="@0@"'.format(meson.current_build_dir() / 'plugins'),
]
test_sources = []
foreach folder : ['autograd', 'base', 'formats', 'gluon', 'graph', 'nn', 'ops', 'partition', 'profiler', 'runtime', 'tensor']
  subdir(folder)
endforeach
foreach name, _ : backends
  test_args += '-DPARTON_HAS_' + name.to_upper()
  test_sources += files('backends' / name + '_test.cc')
endforeach
if 'hpu' in backends
  test_sources += files('backends/hpu_options_test.cc', 'backends/hpu_training_test.cc')
endif

# The time goes into the library, so the tests themselves are built quickly and not well.
unoptimized = ['optimization=0']

support_library = static_library(
  'support',
  files('support/mxnet_answers.cc', 'support/scripted_backend.cc', 'support/support.cc'),
  cpp_args: test_args,
  dependencies: [catch2, json, parton],
  override_options: unoptimized + ['unity=off'],
)
test_support = declare_dependency(
  compile_args: test_args,
  include_directories: '.',
  link_with: support_library,
  dependencies: [catch2, parton],
)
# Catch2's own code must not share a file with tests.
test_runner = static_library('runner', 'support/main.cc', dependencies: catch2, override_options: unoptimized)

unit_tests = executable('unit_tests', test_sources, link_with: test_runner, dependencies: test_support, override_options: unoptimized)
test('unit', unit_tests, depends: [backend_modules, test_plugins], timeout: 900)

foreach name : ['run_zoo', 'write_exports']
  executable(name, 'oracle' / name + '.cc', dependencies: test_support, override_options: unoptimized)
endforeach

python = find_program('python3')
script_env = {'PARTON_BUILD': meson.project_build_root(), 'PYTHONDONTWRITEBYTECODE': '1'}
test('layout', python, args: files('layout/test_layout.py'), env: script_env)
if mpi.found()
  subdir('manual')
endif
if 'hpu' not in backends
  subdir_done()
endif

subdir('differential')
subdir('reliability')
if mpi.found()
  subdir('dist')
endif
if cli11.found()
  with_mxnet = find_program('../tools/python')
  foreach name : ['command/test_command', 'command/test_pictures', 'install/test_install'] + (get_option('examples') ? ['pretrained/test_pretrained'] : [])
    test(name.split('_')[-1], python, args: files(name + '.py'), env: script_env, timeout: 600)
  endforeach
  foreach name : ['architectures', 'control_flow', 'extensions', 'odd_files', 'operators', 'reference_models', 'stock_mxnet', 'zoo']
    test(name, with_mxnet, args: ['--or-skip', files('oracle/test_' + name + '.py')], env: script_env, suite: 'oracle', timeout: 900)
  endforeach
endif
