// A decoder for each format of images. All of them throw for a file that is not whole.
#pragma once

#include <cstdint>
#include <string>
#include <string_view>

#include <parton/tensor.h>

namespace parton {

struct DecodedImage {
  Tensor pixels;       ///< uint8, height x width x 1 or 3.
  std::string exif{};  ///< Empty if the file has none.
};

/// A JPEG file holds the gray image too, and gives that if asked.
DecodedImage decode_jpeg(std::string_view bytes, bool gray);
DecodedImage decode_png(std::string_view bytes);
DecodedImage decode_webp(std::string_view bytes);
DecodedImage decode_bmp(std::string_view bytes);

/// Throws if so few bytes cannot hold that many pixels, before a header's word takes any memory.
void check_image_size(std::int64_t height, std::int64_t width, std::uint64_t bytes);

}  // namespace parton
