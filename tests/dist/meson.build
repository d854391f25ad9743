executable(
  'rank_tests',
  files('collectives_test.cc', 'loader_test.cc', 'session.cc', 'trainer_test.cc'),
  link_with: test_runner,
  dependencies: [parton_mpi, test_support],
  override_options: unoptimized,
)
executable('faulty_job', 'faulty_job.cc', dependencies: parton_mpi, override_options: unoptimized)
executable('own_mpi', 'own_mpi.cc', cpp_args: '-DOMPI_SKIP_MPICXX', dependencies: [mpi, parton_mpi], override_options: unoptimized)
# The test of an installation builds it too. This keeps it linted.
executable('ranks', '../install/ranks.cc', dependencies: parton_mpi, override_options: unoptimized)
test('dist', python, args: files('test_dist.py'), env: script_env, is_parallel: false, timeout: 900)
