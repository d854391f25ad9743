differential = executable('differential', files('main.cc', 'rounding.cc', 'scenario.cc'), dependencies: parton)
# The quick form. docs/architecture.md has the long one.
test('differential', differential, args: '300', depends: backend_modules, timeout: 600)
