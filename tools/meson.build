cli11 = dependency('CLI11', include_type: 'system', required: get_option('command'))

if cli11.found()
  command = executable(
    'parton',
    files('cli/backends.cc', 'cli/inspect.cc', 'cli/main.cc', 'cli/model.cc', 'cli/run.cc'),
    dependencies: [cli11, fmt, parton],
    install: true,
    install_rpath: library_from_command,
  )
endif

executable('carving_benchmark', 'benchmarks/carving.cc', dependencies: parton)

# The programs that tools/bench runs.
executable('inference_benchmark', 'benchmarks/inference.cc', dependencies: parton)
executable('training_benchmark', 'benchmarks/training.cc', dependencies: parton)
if highway.found()
  executable(
    'machine_benchmark',
    'benchmarks/machine.cc',
    include_directories: 'benchmarks',
    dependencies: [highway, threads],
  )
endif
