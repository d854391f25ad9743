# What pkg-config and CMake read of an installation.
pkgconfig.generate(
  name: 'parton',
  description: 'Gluon for C++: blocks that hybridize, partition and export',
  libraries: ['-L${libdir}', '-Wl,-rpath,${libdir}', '-lparton', '-pthread'],
  variables: {'backenddir': '${libdir}' / backend_folder},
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
    'prefix_from_library': prefix_from['libdir'],
  },
  install_dir: cmake_folder,
)
import('cmake').write_basic_package_version_file(
  name: 'parton',
  version: meson.project_version(),
  install_dir: cmake_folder,
)
