foreach name : ['changing_shapes', 'demo', 'porting_guide', 'quickstart', 'resnet']
  example = executable(name, name + '.cc', dependencies: parton)
  if 'hpu' in backends
    test(name, example, suite: 'examples', depends: backend_modules, workdir: meson.current_build_dir(), timeout: 300)
  else
    test(name, python, args: skipped + 'hpu', suite: 'examples')
  endif
endforeach

# The tests of src/dist start it.
if mpi.found()
  executable('train_distributed', 'train_distributed.cc', dependencies: parton_mpi)
endif

# The tests of the installation run it.
if add_languages('c', native: false, required: false)
  executable('predict', 'predict.c', dependencies: parton_predict)
endif

# These need weights, which tests/pretrained fetches.
foreach name : ['classify', 'embed']
  executable(name, name + '.cc', dependencies: parton)
endforeach

# One script makes their data and runs them. Without the weights, it skips fine_tune.
foreach name, test_case : {'fine_tune': 'FineTuneTest', 'language_model': 'LanguageModelTest'}
  example = executable(name, name + '.cc', dependencies: parton)
  if 'hpu' in backends
    test(
      name,
      python,
      args: [files('../tests/pretrained/test_training_examples.py'), test_case],
      env: {'PARTON_BUILD': meson.project_build_root(), 'PYTHONDONTWRITEBYTECODE': '1'},
      suite: 'examples',
      depends: [example, backend_modules],
      timeout: 300,
    )
  else
    test(name, python, args: skipped + 'hpu', suite: 'examples')
  endif
endforeach

# The plugins are a project of their own, which the tests build against an installation. These targets
# keep them compiling, and linted, with everything else.
shared_module('explog', 'plugin/explog.cc', name_prefix: '', dependencies: parton)
shared_module('mock', 'plugin/mock.cc', name_prefix: '', dependencies: parton)
executable('chain', 'plugin/chain.cc', dependencies: parton)
plain = shared_module('plain', 'plugin/plain.cc', name_prefix: '', dependencies: parton)
test('plain', executable('whole_models', 'plugin/whole_models.cc', dependencies: parton), args: plain, suite: 'examples', timeout: 300)
