cxx.has_header('dlpack/dlpack.h', required: true)

library_sources += files(
  'array_list.cc',
  'dlpack.cc',
  'elements.cc',
  'file_kinds.cc',
  'files.cc',
  'idx.cc',
  'images.cc',
  'json.cc',
  'name_map.cc',
  'npy.cc',
  'npz.cc',
  'safetensors.cc',
  'symbol_assembly.cc',
  'symbol_reader.cc',
  'symbol_upgrades.cc',
  'symbol_writer.cc',
  'tensor_files.cc',
  'writing.cc',
)
