#pragma once

#include <filesystem>
#include <string_view>

#include <parton/tensor.h>

namespace parton {

/// An encoded image as uint8, height x width x channels.
Tensor decode_image(std::string_view bytes, int channels);

/// Throws unless each record of a RecordIO file ends within it. DMLC-Core takes memory unchecked.
void check_record_sizes(const std::filesystem::path& file);

/// A record of MXNet's im2rec: the image, and its float32 label or labels.
Tensors decode_image_record(std::string_view record, int channels);

}  // namespace parton
