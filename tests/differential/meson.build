differential = executable('differential', files('main.cc', 'rounding.cc', 'scenario.cc'), include_directories: mock_folder, dependencies: parton)
# The quick form. docs/architecture.md has the long one.
test('differential', differential, args: '300', depends: backend_modules, timeout: 600)
# This graph's sparse image needs the Winograd guard to be as strict as it is.
test('sparse_winograd', differential, args: ['1', '9847'], depends: backend_modules)
# Its graph has a GELU far out on the negative side.
test('gelu_tail', differential, args: ['1', '1015'], depends: backend_modules)
