operator_sources += files('core.cc', 'elementwise.cc', 'moves.cc', 'reductions.cc', 'sources.cc')
