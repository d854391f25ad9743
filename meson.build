project(
  'parton',
  'cpp',
  version: '0.2.0',
  license: 'Apache-2.0',
  meson_version: '>=1.0.0',
  default_options: ['cpp_std=c++20', 'optimization=2', 'debug=false', 'warning_level=2', 'unity_size=16', 'pkgconfig.relocatable=true'],
)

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

# Each lower bound is Debian 12's version, the oldest that is tested.
blas = dependency('openblas', version: '>=0.3.21', include_type: 'system')
# DMLC-Core 0.5 calls itself 0.3.
dmlc = dependency('dmlc', version: '>=0.3', method: 'cmake', modules: ['dmlc::dmlc'], include_type: 'system')
fmt = dependency('fmt', version: '>=9.1', include_type: 'system')
json = dependency('nlohmann_json', version: '>=3.11.2', include_type: 'system')
libzip = dependency('libzip', version: '>=1.7.3', include_type: 'system')
papi = dependency('papi', version: '>=7.0', include_type: 'system', required: get_option('papi'))
zlib = dependency('zlib', version: '>=1.2.13')
image_decoders = [
  dependency('libjpeg', version: '>=2.1.5', include_type: 'system'),
  dependency('libpng', version: '>=1.6.39', include_type: 'system'),
  dependency('libwebp', version: '>=1.2.4', include_type: 'system'),
  dependency('libwebpdemux', version: '>=1.2.4', include_type: 'system'),
]
text_libraries = [
  dependency('libpcre2-8', version: '>=10.42', include_type: 'system'),
  # utf8proc 2.8 calls itself 2.6.
  dependency('libutf8proc', version: '>=2.6', include_type: 'system'),
]
threads = dependency('threads')
dl = dependency('dl')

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

parton_library = shared_library(
  'parton',
  library_sources,
  cpp_args: '-DPARTON_BACKEND_FOLDER="@0@"'.format(backend_folder),
  include_directories: [public_headers, private_headers],
  link_whole: library_parts,
  dependencies: [blas, dl, dmlc, fmt, image_decoders, json, libzip, papi, text_libraries, threads, zlib],
  kwargs: exported_library,
)
parton = declare_dependency(
  include_directories: public_headers,
  link_with: parton_library,
  dependencies: threads,
  variables: {'backenddir': get_option('prefix') / get_option('libdir') / backend_folder},
)
meson.override_dependency('parton', parton)

pkgconfig = import('pkgconfig')
subdir('src/dist')
subdir('packaging')
subdir('backends')
subdir('tools')
# Another project that wraps this one wants the product alone.
if not meson.is_subproject()
  python = find_program('python3')
  # In the place of a test that this build cannot run.
  skipped = ['-c', 'import sys; print("it needs", sys.argv[1]); sys.exit(77)']
  subdir('tools/benchmarks')
  if get_option('examples')
    subdir('examples')
  endif
  subdir('tests')
endif
