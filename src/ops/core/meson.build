operator_sources += files('core.cc')
