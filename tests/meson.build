catch2 = dependency('catch2', include_type: 'system', required: get_option('tests'))
if not catch2.found()
  subdir_done()
endif

subdir('plugins')

test_args = [
  '-DPARTON_FIXTURES="@0@"'.format(meson.current_source_dir() / 'fixtures'),
  '-DPARTON_TEST_PLUGINS="@0@"'.format(meson.current_build_dir() / 'plugins'),
]
test_sources = files('support/main.cc', 'support/scripted_backend.cc', 'support/support.cc')
foreach folder : ['autograd', 'base', 'formats', 'gluon', 'graph', 'nn', 'ops', 'partition', 'profiler', 'runtime', 'tensor']
  subdir(folder)
endforeach
foreach name, _ : backends
  test_args += '-DPARTON_HAS_' + name.to_upper()
  test_sources += files('backends' / name + '_test.cc')
endforeach

# The time goes into the library, so the tests themselves are built quickly and not well.
unoptimized = ['optimization=0']

mxnet_answers = static_library('mxnet_answers', 'support/mxnet_answers.cc', cpp_args: test_args, dependencies: [json, parton], override_options: unoptimized)

unit_tests = executable(
  'unit_tests',
  test_sources,
  cpp_args: test_args,
  link_with: mxnet_answers,
  dependencies: [catch2, parton],
  override_options: unoptimized,
)
test('unit', unit_tests, depends: [backend_modules, test_plugins], timeout: 900)

executable('write_exports', 'oracle/write_exports.cc', link_with: mxnet_answers, dependencies: parton, override_options: unoptimized)

executable('run_zoo', 'oracle/run_zoo.cc', dependencies: parton, override_options: unoptimized)

if cli11.found() and 'hpu' in backends
  python = find_program('python3')
  with_mxnet = find_program('../tools/python')
  script_env = {'PARTON_BUILD': meson.project_build_root(), 'PYTHONDONTWRITEBYTECODE': '1'}
  foreach name : ['command', 'install'] + (get_option('examples') ? ['pretrained'] : [])
    test(name, python, args: files(name / 'test_' + name + '.py'), env: script_env, timeout: 600)
  endforeach
  foreach name : ['architectures', 'control_flow', 'extensions', 'odd_files', 'operators', 'reference_models', 'stock_mxnet', 'zoo']
    test(name, with_mxnet, args: ['--or-skip', files('oracle/test_' + name + '.py')], env: script_env, suite: 'oracle', timeout: 900)
  endforeach
endif
