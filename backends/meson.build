backends = {}
backend_optimization = get_option('optimization') == '2' ? ['optimization=3'] : []
wants_onednn = get_option('onednn').disable_auto_if(inference_only)
wants_opencl = get_option('opencl').disable_auto_if(inference_only)
subdir('hpu')
subdir('onednn')
subdir('opencl')
if not inference_only
  subdir('quantize')
endif

# They see the public headers alone, like any plugin.
backend_modules = []
backend_archives = []
foreach name, backend : backends
  backend += {'override_options': backend_optimization, 'gnu_symbol_visibility': 'inlineshidden'}
  if is_static
    backend_archives += static_library(name, kwargs: backend)
    continue
  endif
  backend_modules += shared_module(
    name,
    kwargs: backend,
    name_prefix: '',
    link_args: '-Wl,--version-script=' + meson.project_source_root() / 'packaging/backend.map',
    install: true,
    install_dir: get_option('libdir') / backend_folder,
    install_rpath: '$ORIGIN/..',
  )
endforeach

# Gives the build folder the shape of an installation.
run_command('ln', '-sfn', 'backends', meson.project_build_root() / backend_folder, check: true)
