catch2 = dependency('catch2', version: '>=2.13.10', include_type: 'system', required: get_option('tests'))
if not catch2.found()
  test('all', python, args: skipped + 'Catch2')
  subdir_done()
endif

mock_folder = include_directories('../examples/plugin')
subdir('plugins')

test_args = [
  '-DPARTON_FIXTURES="@0@"'.format(meson.current_source_dir() / 'fixtures'),
  '-DPARTON_TEST_PLUGINS="@0@"'.format(meson.current_build_dir() / 'plugins'),
]
test_sources = []
foreach folder : ['autograd', 'backends', 'base', 'devices', 'formats', 'gluon', 'graph', 'nn', 'ops', 'partition', 'predict', 'profiler', 'runtime', 'tensor']
  subdir(folder)
endforeach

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
  include_directories: ['.', mock_folder],
  link_with: support_library,
  dependencies: [catch2, parton],
)
# Catch2's own code must not share a file with tests.
test_runner = static_library('runner', 'support/main.cc', dependencies: catch2, override_options: unoptimized)

unit_tests = executable('unit_tests', test_sources, link_with: test_runner, dependencies: [json, parton_predict, test_support], override_options: unoptimized)
test('unit', unit_tests, depends: [backend_modules, test_plugins], timeout: 900)

foreach name : ['differentiate', 'run_zoo', 'write_exports', 'write_partitions']
  executable(name, 'oracle' / name + '.cc', dependencies: test_support, override_options: unoptimized)
endforeach

foreach name : ['train_step', 'write_onnx']
  executable(name, 'onnx' / name + '.cc', dependencies: test_support, override_options: unoptimized)
endforeach

foreach name : ['logits', 'tokenize']
  executable(name, 'pretrained' / name + '.cc', dependencies: [json, parton], override_options: unoptimized)
endforeach

# The tests of the installation build it again. This keeps it linted.
executable('models', 'install/models.cc', dependencies: parton, override_options: unoptimized)

script_env = {'PARTON_BUILD': meson.project_build_root(), 'PYTHONDONTWRITEBYTECODE': '1'}
test('layout', python, args: files('layout/test_layout.py'), env: script_env)
executable('products', 'blas/products.cc', dependencies: [dl, parton], override_options: unoptimized)
test('blas', python, args: files('blas/test_blas.py'), env: script_env, timeout: 300)
test('tokenizers', python, args: files('pretrained/test_tokenizers.py'), env: script_env, timeout: 300)

has_hpu = 'hpu' in backends
if mpi.found()
  subdir('manual')
else
  test('manual', python, args: skipped + 'MPI')
endif
if has_hpu
  subdir('differential')
  subdir('reliability')
else
  foreach name : ['differential', 'gelu_tail', 'soak', 'starve', 'writing']
    test(name, python, args: skipped + 'hpu')
  endforeach
endif
if has_hpu and mpi.found()
  subdir('dist')
else
  test('dist', python, args: skipped + 'hpu and MPI')
endif
if 'opencl' in backends
  subdir('opencl')
else
  foreach name : ['opencl', 'opencl_processes']
    test(name, python, args: skipped + 'opencl')
  endforeach
endif

has_command = has_hpu and cli11.found()
foreach script : ['command/test_command', 'command/test_generate', 'command/test_pictures', 'install/test_install', 'pretrained/test_pretrained']
  name = script.split('_')[-1]
  if not has_command
    test(name, python, args: skipped + 'hpu and the command')
  elif name == 'pretrained' and not get_option('examples')
    test(name, python, args: skipped + 'the examples')
  else
    test(name, python, args: files(script + '.py'), env: script_env, timeout: 600)
  endif
endforeach
with_mxnet = find_program('../tools/python')
foreach name : ['architectures', 'control_flow', 'extensions', 'guards', 'odd_files', 'old_models', 'onnx_references', 'operators', 'predict', 'quantized', 'reference_models', 'stock_mxnet', 'zoo']
  if has_command
    test(name, with_mxnet, args: ['--or-skip', files('oracle/test_' + name + '.py')], env: script_env, suite: 'oracle', timeout: 900)
  else
    test(name, python, args: skipped + 'hpu and the command', suite: 'oracle')
  endif
endforeach
foreach name : ['attention', 'conformance', 'export', 'files', 'graphs', 'layers', 'operators', 'quantized', 'resampling', 'signals']
  if has_command
    test('onnx_' + name, with_mxnet, args: ['--or-skip', files('onnx/test_' + name + '.py')], env: script_env, suite: 'oracle', timeout: 900)
  else
    test('onnx_' + name, python, args: skipped + 'hpu and the command', suite: 'oracle')
  endif
endforeach
