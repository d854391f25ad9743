operator_sources += files('coding.cc', 'core_conversions.cc', 'core_convolution.cc', 'core_matmul.cc', 'layers.cc')
