library_sources += files(
  'array_list.cc',
  'files.cc',
  'idx.cc',
  'images.cc',
  'npy.cc',
  'npz.cc',
  'symbol_reader.cc',
  'symbol_upgrades.cc',
  'symbol_writer.cc',
  'tensor_files.cc',
)
