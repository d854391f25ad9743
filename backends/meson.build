backends = {}
backend_optimization = get_option('optimization') == '2' ? ['optimization=3'] : []
subdir('hpu')
subdir('onednn')
subdir('opencl')
subdir('quantize')

# They see the public headers alone, like any plugin.
backend_modules = []
foreach name, backend : backends
  backend_modules += shared_module(
    name,
    kwargs: backend,
    name_prefix: '',
    override_options: backend_optimization,
    gnu_symbol_visibility: 'inlineshidden',
    link_args: '-Wl,--version-script=' + meson.project_source_root() / 'packaging/backend.map',
    install: true,
    install_dir: get_option('libdir') / backend_folder,
    install_rpath: '$ORIGIN/..',
  )
endforeach

# Gives the build folder the shape of an installation.
run_command('ln', '-sfn', 'backends', meson.project_build_root() / backend_folder, check: true)
