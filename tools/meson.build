cli11 = dependency('CLI11', include_type: 'system', required: get_option('command'))

if cli11.found()
  command = executable(
    'parton',
    files('cli/backends.cc', 'cli/inspect.cc', 'cli/main.cc', 'cli/measure.cc', 'cli/model.cc', 'cli/run.cc', 'cli/via.cc'),
    dependencies: [cli11, fmt, parton],
    install: true,
    install_rpath: library_from_command,
  )
endif

foreach name : ['carving', 'inference', 'lazy', 'training']
  executable(name + '_benchmark', 'benchmarks' / name + '.cc', dependencies: parton)
endforeach
if highway.found()
  executable(
    'machine_benchmark',
    'benchmarks/machine.cc',
    include_directories: 'benchmarks',
    dependencies: [highway, threads],
  )
endif
