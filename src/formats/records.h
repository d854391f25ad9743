// RecordIO files of images, as MXNet's im2rec writes them.
#pragma once

#include <cstdint>
#include <filesystem>
#include <string_view>
#include <vector>

#include <parton/tensor.h>

namespace parton {

/// Where the records that hold an image start, in the order of the ".idx" file beside this one, or
/// else of the file. They are those of one of `parts` stretches of that order, about equal in
/// bytes.
std::vector<std::uint64_t> find_image_records(const std::filesystem::path& file, int part,
                                              int parts);

/// The image, and its float32 label or labels.
Tensors decode_image_record(std::string_view record, int channels);

}  // namespace parton
