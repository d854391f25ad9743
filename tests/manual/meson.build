pages = []
foreach page : run_command('ls', '../../docs', check: true).stdout().split()
  if page.endswith('.md')
    pages += files('../../docs' / page)
  endif
endforeach

quoted = []
foreach file : ['explog.cc', 'mock.cc', 'mock_backend.h', 'mock_device.h', 'plain.cc']
  quoted += files('../../examples/plugin' / file)
endforeach

manual_code = custom_target(
  input: pages,
  output: 'manual.cc',
  depend_files: quoted,
  command: [python, files('extract.py'), '@OUTPUT@', '@INPUT@'],
)
# It is there to be compiled and linked; running it does nothing.
executable(
  'manual',
  manual_code,
  cpp_args: ['-Wno-unused-variable', '-Wno-unused-but-set-variable'],
  dependencies: parton_mpi,
  override_options: unoptimized,
)
