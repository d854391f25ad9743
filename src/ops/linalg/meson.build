operator_sources += files('decompositions.cc', 'diagonals.cc', 'inverses.cc', 'lapack.cc', 'triangular.cc')
