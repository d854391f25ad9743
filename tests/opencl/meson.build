# Apart from the other tests, so that Oclgrind can run it and no sanitizer has to.
opencl_tests = executable(
  'opencl_tests',
  files('device_test.cc', 'fusion_test.cc', 'kernels_test.cc', 'training_test.cc'),
  link_with: test_runner,
  dependencies: test_support,
  override_options: unoptimized,
)
test('opencl', opencl_tests, depends: backend_modules, timeout: 900)
test('opencl_processes', python, args: files('test_processes.py'), depends: [backend_modules, opencl_tests], env: script_env, timeout: 900)
