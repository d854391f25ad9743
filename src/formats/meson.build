cxx.has_header('dlpack/dlpack.h', required: true)
cxx.has_header('protozero/pbf_reader.hpp', required: true)
assert(
  cxx.has_header_symbol('dlpack/dlpack.h', 'DLPACK_MAJOR_VERSION')
  or cxx.compute_int('DLPACK_VERSION', prefix: '#include <dlpack/dlpack.h>') >= 60,
  'DLPack must be version 0.6 or later',
)

library_sources += files(
  'array_list.cc',
  'dlpack.cc',
  'elements.cc',
  'file_kinds.cc',
  'files.cc',
  'guards.cc',
  'json.cc',
  'mapped_file.cc',
  'mkldnn_nodes.cc',
  'name_map.cc',
  'npy.cc',
  'replacing.cc',
  'safetensors.cc',
  'spellings.cc',
  'symbol_assembly.cc',
  'symbol_reader.cc',
  'symbol_upgrades.cc',
  'symbol_writer.cc',
  'tensor_files.cc',
  'writing.cc',
)
if inference_only
  library_sources += files('npz_missing.cc')
else
  library_sources += files(
    'idx.cc',
    'image_bmp.cc',
    'image_jpeg.cc',
    'image_png.cc',
    'image_webp.cc',
    'images.cc',
    'npz_reader.cc',
    'npz_writer.cc',
    'records.cc',
  )
endif
subdir('onnx')
