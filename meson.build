project(
  'parton',
  'cpp',
  version: '0.2.0',
  license: 'Apache-2.0',
  meson_version: '>=1.0.0',
  default_options: [
    'cpp_std=c++20',
    'debug=false',
    'default_library=shared',
    'optimization=2',
    'pkgconfig.relocatable=true',
    'unity_size=16',
    'warning_level=2',
  ],
)

inference_only = get_option('inference_only')
assert(get_option('default_library') != 'both', 'default_library must be shared or static')
is_static = get_option('default_library') == 'static'
# What the tests, the examples and parton-mpi need.
is_complete = not inference_only and not is_static
needs_complete = 'it needs a shared library that is not for inference only'

cxx = meson.get_compiler('cpp')
add_project_arguments(
  # Integer tensors wrap on overflow; nothing reads errno after a mathematical function.
  cxx.get_supported_arguments('-fwrapv', '-fno-math-errno'),
  '-DPARTON_VERSION="@0@"'.format(meson.project_version()),
  language: 'cpp',
)
if get_option('unity') != 'off'
  # GCC takes each joined source for a header.
  add_project_arguments(cxx.get_supported_arguments('-Wno-subobject-linkage'), language: 'cpp')
endif
# The linker then drops what a program does not call.
static_args = is_static ? ['-DPARTON_STATIC'] : []
add_project_arguments(static_args, is_static ? ['-ffunction-sections', '-fdata-sections'] : [], language: 'cpp')

# Each lower bound is Debian 12's version, the oldest that is tested.
blas = dependency('openblas', version: '>=0.3.21', include_type: 'system')
# DMLC-Core 0.5 calls itself 0.3.
dmlc = dependency('dmlc', version: '>=0.3', method: 'cmake', modules: ['dmlc::dmlc'], include_type: 'system')
fmt = dependency('fmt', version: '>=9.1', include_type: 'system')
json = dependency('nlohmann_json', version: '>=3.11.2', include_type: 'system')
papi = dependency('papi', version: '>=7.0', include_type: 'system', required: get_option('papi').disable_auto_if(inference_only))
threads = dependency('threads')
dl = dependency('dl')
linked_libraries = [blas, dl, dmlc, fmt, threads] + (papi.found() ? [papi] : [])
if not inference_only
  # For archives, images and text. utf8proc 2.8 calls itself 2.6.
  foreach name, oldest : {
    'libzip': '1.7.3',
    'zlib': '1.2.13',
    'libjpeg': '2.1.5',
    'libpng': '1.6.39',
    'libwebp': '1.2.4',
    'libwebpdemux': '1.2.4',
    'libpcre2-8': '10.42',
    'libutf8proc': '2.6',
  }
    linked_libraries += dependency(name, version: '>=' + oldest, include_type: 'system')
  endforeach
endif

public_headers = include_directories('include')
install_subdir('include/parton', install_dir: get_option('includedir'))

# Backends are looked up in this folder beside the library, wherever the two are moved.
backend_folder = 'parton-backends'

# The way up to the prefix from the folders of the command and of the library.
prefix_from = {}
foreach folder : ['bindir', 'libdir']
  steps = []
  foreach _ : get_option(folder).split('/')
    steps += '..'
  endforeach
  prefix_from += {folder: '/'.join(steps)}
endforeach

export_list = meson.current_source_dir() / 'packaging/exports.map'
exported_library = {
  'gnu_symbol_visibility': 'inlineshidden',
  'install': true,
  'link_args': '-Wl,--version-script=' + export_list,
  'link_depends': export_list,
  # It rises when a compiled program would no longer fit, so that the loader refuses that program.
  'soversion': 1,
}

subdir('src')

core = {
  'sources': library_sources,
  'cpp_args': '-DPARTON_BACKEND_FOLDER="@0@"'.format(backend_folder),
  'include_directories': [public_headers, private_headers],
  'link_whole': library_parts,
  'dependencies': [json, linked_libraries],
}
if is_static
  # The backends go inside the library, so they are built against its headers alone.
  parton = declare_dependency(include_directories: public_headers)
  subdir('backends')
  parton_library = static_library(
    'parton',
    kwargs: core + {'link_whole': library_parts + backend_archives},
    gnu_symbol_visibility: 'inlineshidden',
    install: true,
  )
  # Nothing calls the files that register operators and backends, so the whole archive is linked.
  parton = declare_dependency(
    compile_args: static_args,
    include_directories: public_headers,
    link_whole: parton_library,
    link_args: '-Wl,--gc-sections',
    dependencies: linked_libraries,
  )
else
  parton_library = shared_library('parton', kwargs: core + exported_library)
  parton = declare_dependency(
    include_directories: public_headers,
    link_with: parton_library,
    dependencies: threads,
    variables: {'backenddir': get_option('prefix') / get_option('libdir') / backend_folder},
  )
  subdir('backends')
endif
meson.override_dependency('parton', parton)

pkgconfig = import('pkgconfig')
subdir('src/predict')
subdir('src/dist')
subdir('packaging')
subdir('tools')
# Another project that wraps this one wants the product alone.
if is_complete and not meson.is_subproject()
  python = find_program('python3')
  # In the place of a test that this build cannot run.
  skipped = ['-c', 'import sys; print("it needs", sys.argv[1]); sys.exit(77)']
  subdir('tools/benchmarks')
  if get_option('examples')
    subdir('examples')
  endif
  subdir('tests')
else
  get_option('tests').require(is_complete, error_message: needs_complete)
endif
