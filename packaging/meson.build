# What pkg-config and CMake read of an installation.
if is_static
  # One word, since CMake would part the options from the archive.
  whole_archive = '-Wl,--gc-sections,--whole-archive,${libdir}/libparton.a,--no-whole-archive'
  libraries = [whole_archive]
  foreach library : linked_libraries
    # A program includes none of their headers, and DMLC-Core's -isystem would hide the C library's.
    libraries += library.partial_dependency(link_args: true)
  endforeach
  linking = {'libraries': libraries, 'extra_cflags': static_args}
else
  linking = {
    'libraries': ['-L${libdir}', '-Wl,-rpath,${libdir}', '-lparton', '-pthread'],
    'variables': {'backenddir': '${libdir}' / backend_folder},
  }
endif
pkgconfig.generate(
  name: 'parton',
  description: 'Gluon for C++: blocks that hybridize, partition and export',
  kwargs: linking,
)

cmake_folder = get_option('libdir') / 'cmake/parton'
configure_file(
  input: 'partonConfig.cmake.in',
  output: 'partonConfig.cmake',
  format: 'cmake@',
  configuration: {
    'backend_folder': backend_folder,
    'has_mpi': mpi.found() ? 'TRUE' : 'FALSE',
    'includedir': get_option('includedir'),
    'is_static': is_static ? 'TRUE' : 'FALSE',
    'prefix_from_library': prefix_from['libdir'],
  },
  install_dir: cmake_folder,
)
import('cmake').write_basic_package_version_file(
  name: 'parton',
  version: meson.project_version(),
  install_dir: cmake_folder,
)
