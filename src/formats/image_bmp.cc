// Windows bitmaps are plain rows of pixels, which no small library reads with their size in mind.
#include <array>
#include <bit>
#include <cstring>

#include "base/error.h"
#include "formats/files.h"
#include "formats/image_decoders.h"

namespace parton {
namespace {

struct Bitmap {
  std::int64_t width = 0;
  std::int64_t height = 0;  // Negative if the top row comes first.
  int bits = 0;
  std::array<std::uint32_t, 3> masks{0xFF0000, 0xFF00, 0xFF};  // Red, green, blue.
  std::string_view palette{};
  std::size_t palette_entry_bytes = 4;
  std::string_view rows{};
};

Bitmap read_bitmap(std::string_view bytes) {
  constexpr std::uint64_t file_header_bytes = 14;
  constexpr std::uint32_t oldest_header_bytes = 12;
  constexpr std::uint32_t plain = 0;
  constexpr std::uint32_t with_masks = 3;
  constexpr std::string_view what = "the BMP header";
  ByteReader in = ByteReader::of(bytes);
  in.skip(10, what);
  const auto [start, header_bytes] = in.read<std::array<std::uint32_t, 2>>(what);
  const bool is_oldest = header_bytes == oldest_header_bytes;
  Bitmap bitmap{.palette_entry_bytes = is_oldest ? 3U : 4U};
  bitmap.width = is_oldest ? in.read<std::uint16_t>(what) : in.read<std::int32_t>(what);
  bitmap.height = is_oldest ? in.read<std::uint16_t>(what) : in.read<std::int32_t>(what);
  bitmap.bits = in.read<std::array<std::uint16_t, 2>>(what)[1];
  const std::uint32_t compression =
      is_oldest ? plain : in.read<std::array<std::uint32_t, 6>>(what)[0];
  require(compression == plain || compression == with_masks,
          "it is a compressed BMP image; save it as PNG");
  if (bitmap.bits == 16) bitmap.masks = {0x7C00, 0x3E0, 0x1F};
  if (compression == with_masks) bitmap.masks = in.read<std::array<std::uint32_t, 3>>(what);
  const std::uint64_t palette_start = file_header_bytes + header_bytes;
  require(bitmap.width > 0 && bitmap.height != 0 && start >= palette_start && bitmap.bits <= 32 &&
              (std::has_single_bit<unsigned>(bitmap.bits) || bitmap.bits == 24),
          "it is not a whole BMP image: its header is damaged");
  require(start <= bytes.size(), "it is not a whole BMP image: it is cut short");
  bitmap.palette = bytes.substr(palette_start, start - palette_start);
  bitmap.rows = bytes.substr(start);
  return bitmap;
}

void read_row(const Bitmap& bitmap, const char* row, std::uint8_t* out) {
  for (std::int64_t bit = 0; bit < bitmap.width * bitmap.bits; bit += bitmap.bits) {
    std::uint32_t pixel = 0;
    std::memcpy(&pixel, row + bit / 8, (bitmap.bits + 7) / 8);
    if (bitmap.bits <= 8) {
      const std::uint32_t index = pixel >> (8 - bitmap.bits - bit % 8) & ((1U << bitmap.bits) - 1);
      const std::size_t entry = index * bitmap.palette_entry_bytes;
      require(entry + 3 <= bitmap.palette.size(),
              "it is not a whole BMP image: its palette has no color {}", index);
      for (int channel = 2; channel >= 0; --channel) *out++ = bitmap.palette[entry + channel];
      continue;
    }
    for (const std::uint64_t mask : bitmap.masks) {
      *out++ = mask == 0 ? 0 : ((pixel & mask) * 255 + mask / 2) / mask;
    }
  }
}

}  // namespace

DecodedImage decode_bmp(std::string_view bytes) {
  const Bitmap bitmap = read_bitmap(bytes);
  const std::int64_t height = std::abs(bitmap.height);
  const std::int64_t used = (bitmap.width * bitmap.bits + 7) / 8;
  const std::int64_t stride = (used + 3) / 4 * 4;
  const std::int64_t size = std::ssize(bitmap.rows);
  require(used <= size && height - 1 <= (size - used) / stride,
          "it is not a whole BMP image: {} bytes cannot hold {} x {} pixels", bytes.size(),
          bitmap.width, height);
  return {Tensor::create({{height, bitmap.width, 3}, DType::uint8}, [&](void* elements) {
    for (std::int64_t y = 0; y < height; ++y) {
      read_row(bitmap, bitmap.rows.data() + (bitmap.height < 0 ? y : height - 1 - y) * stride,
               static_cast<std::uint8_t*>(elements) + y * bitmap.width * 3);
    }
  })};
}

}  // namespace parton
