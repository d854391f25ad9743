# Of the core, it can call only what is exported, or inline. In a static build it holds the core.
predict_exports = meson.project_source_root() / 'packaging/predict.map'
predict_library = shared_library(
  'parton-predict',
  files('c_api.cc', 'environment.cc', 'model.cc', 'monitor.cc', 'onnx_bytes.cc', 'predictor.cc'),
  include_directories: private_headers,
  dependencies: [fmt, parton],
  kwargs: exported_library + {
    # Parton's threads outlive a dlclose(), so their code must stay.
    'link_args': ['-Wl,--version-script=' + predict_exports, '-Wl,-z,nodelete'],
    'link_depends': predict_exports,
  },
  # A copy or a link that is named libmxnet.so lies in another folder than libparton.
  install_rpath: is_static ? '' : '$ORIGIN:' + get_option('prefix') / get_option('libdir'),
)
parton_predict = declare_dependency(include_directories: public_headers, link_with: predict_library)
meson.override_dependency('parton-predict', parton_predict)

pkgconfig.generate(
  name: 'parton-predict',
  description: 'MXNet\'s C interface for prediction, on Parton',
  libraries: ['-L${libdir}', '-Wl,-rpath,${libdir}', '-lparton-predict'],
)
