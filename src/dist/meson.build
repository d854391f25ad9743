mpi = dependency('ompi-c', version: '>=4.1.4', include_type: 'system', required: get_option('mpi').require(is_complete, error_message: needs_complete))
if not mpi.found()
  subdir_done()
endif

# Of the core, it can call only what is exported, or inline.
mpi_library = shared_library(
  'parton-mpi',
  files('buckets.cc', 'collectives.cc', 'cores.cc', 'job.cc', 'loader.cc', 'models.cc', 'roll_call.cc', 'session.cc', 'statistics.cc', 'trainer.cc', 'transport.cc'),
  cpp_args: '-DOMPI_SKIP_MPICXX',
  include_directories: private_headers,
  dependencies: [fmt, mpi, parton],
  kwargs: exported_library,
  install_rpath: '$ORIGIN',
)
parton_mpi = declare_dependency(link_with: mpi_library, dependencies: parton)
meson.override_dependency('parton-mpi', parton_mpi)

pkgconfig.generate(
  name: 'parton-mpi',
  description: 'Data-parallel training for Parton, on MPI',
  requires: 'parton',
  libraries: ['-L${libdir}', '-lparton-mpi'],
)
