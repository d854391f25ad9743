#include "formats/images.h"

#include <array>
#include <climits>
#include <cstring>
#include <fstream>
#include <memory>

#include <stb_image.h>

#include "base/error.h"
#include "formats/elements.h"

namespace parton {

namespace {

// stb knows other formats too, some without a signature, and takes memory on a header's word.
void check_header(std::string_view bytes) {
  refuse_placeholder(bytes);
  require(bytes.size() <= INT_MAX, "it is too large for an image");
  const bool is_known =
      bytes.starts_with("\xFF\xD8") || bytes.starts_with("\x89PNG") || bytes.starts_with("BM");
  int width = 0;
  int height = 0;
  require(is_known &&
              stbi_info_from_memory(reinterpret_cast<const stbi_uc*>(bytes.data()),
                                    static_cast<int>(bytes.size()), &width, &height, nullptr) != 0,
          "it is not a whole JPEG, PNG or BMP image");
  // A pixel takes a bit at least, before compression.
  const std::uint64_t most_pixels = bytes.size() * 8 * (bytes[0] == 'B' ? 1 : best_deflate_ratio);
  require(std::cmp_less_equal(std::abs(std::int64_t{width} * height), most_pixels),
          "it is cut short: {} bytes cannot hold {} x {} pixels", bytes.size(), width, height);
}

}  // namespace

void check_record_sizes(const std::filesystem::path& file) {
  const std::uint64_t size = ByteReader::open(file).remaining();
  if (size > 0) kind_of_file(file);  // It refuses placeholders.
  std::ifstream in(file, std::ios::binary);
  for (std::uint64_t offset = 0; offset < size;) {
    std::array<std::uint32_t, 2> magic_and_length{};
    in.seekg(static_cast<std::streamoff>(offset));
    in.read(reinterpret_cast<char*>(magic_and_length.data()), sizeof magic_and_length);
    const std::uint64_t length = magic_and_length[1] & ((1U << 29) - 1);  // Without its flags.
    const std::uint64_t end = offset + sizeof magic_and_length + (length + 3) / 4 * 4;
    require(in.good() && magic_and_length[0] == 0xCED7230A && end <= size,
            "it is not a RecordIO file, or is damaged or cut short at offset {}", offset);
    offset = end;
  }
}

Tensor decode_image(std::string_view bytes, int channels) {
  require(channels == 1 || channels == 3, "channels is {}, but must be 1 or 3", channels);
  check_header(bytes);
  int width = 0;
  int height = 0;
  const std::unique_ptr<stbi_uc, void (*)(void*)> pixels(
      stbi_load_from_memory(reinterpret_cast<const stbi_uc*>(bytes.data()),
                            static_cast<int>(bytes.size()), &width, &height, nullptr, channels),
      stbi_image_free);
  require(pixels != nullptr, "it is not a whole JPEG, PNG or BMP image");
  const TensorSpec spec{{height, width, channels}, DType::uint8};
  return Tensor::create(
      spec, [&](void* elements) { std::memcpy(elements, pixels.get(), spec.num_bytes()); });
}

Tensors decode_image_record(std::string_view record, int channels) {
  ByteReader in(
      [&](void* destination, std::size_t bytes) {
        record.remove_prefix(record.copy(static_cast<char*>(destination), bytes));
        return bytes;
      },
      record.size());
  const auto label_count = in.read<std::uint32_t>("the header");
  const StoredType& label_type = stored_type_of(DType::float32);
  Tensor label = read_elements(in, {}, label_type);
  in.read_text(2 * sizeof(std::uint64_t), "the ids");
  if (label_count > 0) label = read_elements(in, {label_count}, label_type);
  return {decode_image(record, channels), label};
}

}  // namespace parton
