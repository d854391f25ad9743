#include "formats/images.h"

#include <algorithm>

#include "base/error.h"
#include "formats/elements.h"
#include "formats/file_kinds.h"
#include "formats/image_decoders.h"

namespace parton {
namespace {

constexpr std::string_view decoded_formats = "a JPEG, PNG, WebP or BMP image";

DecodedImage decode_any_format(std::string_view bytes, bool gray) {
  refuse_placeholder(bytes);
  const FileFormat format = format_of_bytes(bytes.substr(0, signature_bytes));
  if (format.kind == FileKind::jpeg) return decode_jpeg(bytes, gray);
  if (format.kind == FileKind::png) return decode_png(bytes);
  if (format.kind == FileKind::webp) return decode_webp(bytes);
  if (format.kind == FileKind::bmp) return decode_bmp(bytes);
  format.refuse_if_known(decoded_formats);
  fail("it is not {}", decoded_formats);
}

// EXIF data is a TIFF file. Like a viewer, this takes data that it cannot read for no turn: 1.
std::uint64_t orientation_in(std::string_view exif) {
  if (exif.starts_with("Exif")) exif.remove_prefix(std::min<std::size_t>(6, exif.size()));
  const auto number = [&](std::uint64_t offset, int bytes) {
    std::uint64_t value = 0;
    for (int i = 0; i < bytes && offset + bytes <= exif.size(); ++i) {
      const int next = exif.starts_with("MM") ? i : bytes - 1 - i;
      value = value << 8 | static_cast<unsigned char>(exif[offset + next]);
    }
    return value;
  };
  constexpr std::uint64_t orientation_tag = 0x112;
  constexpr std::uint64_t entry_bytes = 12;
  const std::uint64_t directory = number(4, 4);
  for (std::uint64_t i = 0; i < number(directory, 2); ++i) {
    const std::uint64_t entry = directory + 2 + i * entry_bytes;
    const bool is_short = number(entry + 2, 2) == 3;
    if (number(entry, 2) == orientation_tag) return number(entry + 8, is_short ? 2 : 4);
  }
  return 1;
}

Tensor turned(const Tensor& pixels, std::uint64_t orientation) {
  if (orientation < 2 || orientation > 8) return pixels;
  Shape shape = pixels.shape();
  Shape strides{shape[1] * shape[2], shape[2], 1};
  const auto* first = static_cast<const std::byte*>(pixels.data());
  const auto mirror = [&](int axis) {
    first += (shape[axis] - 1) * strides[axis];
    strides[axis] = -strides[axis];
  };
  const auto is_among = [&](std::initializer_list<std::uint64_t> cases) {
    return std::ranges::count(cases, orientation) > 0;
  };
  if (is_among({3, 4, 6, 7})) mirror(0);
  if (is_among({2, 3, 7, 8})) mirror(1);
  if (orientation >= 5) {
    std::swap(shape[0], shape[1]);
    std::swap(strides[0], strides[1]);
  }
  return gather_elements({shape, DType::uint8}, first, strides);
}

Tensor with_channels(const Tensor& pixels, int channels) {
  const Shape shape = pixels.shape();
  if (shape[2] == channels) return pixels;
  const auto* const from = static_cast<const std::uint8_t*>(pixels.data());
  return Tensor::create({{shape[0], shape[1], channels}, DType::uint8}, [&](void* elements) {
    auto* const to = static_cast<std::uint8_t*>(elements);
    for (std::int64_t i = 0; i < shape[0] * shape[1]; ++i) {
      if (channels == 3) {
        std::fill_n(to + 3 * i, 3, from[i]);
      } else {  // The luma of ITU-R BT.601.
        to[i] = (299 * from[3 * i] + 587 * from[3 * i + 1] + 114 * from[3 * i + 2] + 500) / 1000;
      }
    }
  });
}

}  // namespace

void check_image_size(std::int64_t height, std::int64_t width, std::uint64_t bytes) {
  // A pixel takes a bit at least, before compression.
  require(std::cmp_less_equal(height * width, bytes * 8 * best_deflate_ratio),
          "it is cut short: {} bytes cannot hold {} x {} pixels", bytes, width, height);
}

Tensor decode_image(std::string_view bytes, int channels, Orientation orientation) {
  require(channels == 1 || channels == 3, "channels is {}, but must be 1 or 3", channels);
  const DecodedImage image = decode_any_format(bytes, channels == 1);
  const Tensor pixels = with_channels(image.pixels, channels);
  return orientation == Orientation::upright ? turned(pixels, orientation_in(image.exif)) : pixels;
}

}  // namespace parton
