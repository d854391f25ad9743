wants_command = get_option('command').require(not inference_only, error_message: 'it is no part of a build for inference only')
cli11 = dependency('CLI11', version: '>=2.1.2', include_type: 'system', required: wants_command)

if cli11.found()
  viewer_page = configure_file(
    input: 'cli/viewer_page.h.in',
    output: 'viewer_page.h',
    configuration: {'page': import('fs').read('cli/viewer.html')},
  )
  command = executable(
    'parton',
    files(
      'cli/backends.cc',
      'cli/draw.cc',
      'cli/generate.cc',
      'cli/graphviz.cc',
      'cli/html.cc',
      'cli/inputs.cc',
      'cli/inspect.cc',
      'cli/main.cc',
      'cli/measure.cc',
      'cli/model.cc',
      'cli/picture.cc',
      'cli/run.cc',
      'cli/shell.cc',
      'cli/via.cc',
    ),
    dependencies: [cli11, fmt, json, parton],
    install: true,
    install_rpath: '$ORIGIN' / prefix_from['bindir'] / get_option('libdir'),
  )
  meson.override_find_program('parton', command)
endif
