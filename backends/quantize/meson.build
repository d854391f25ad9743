backends += {
  'quantize': {
    'sources': files(
      'activations.cc',
      'calibration.cc',
      'evaluation.cc',
      'layers.cc',
      'plugin.cc',
      'quantizer.cc',
      'ranges.cc',
      'rewriting.cc',
      'samples.cc',
      'settings.cc',
      'weights.cc',
    ),
    # The loops over weights are plain, and count on the compiler to vectorize them.
    'cpp_args': cxx.get_supported_arguments('-fno-trapping-math'),
    'dependencies': parton,
  },
}
