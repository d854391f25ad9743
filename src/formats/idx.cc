#include "formats/idx.h"

#include <array>
#include <memory>

#include <zlib.h>

#include "base/error.h"
#include "formats/elements.h"
#include "formats/file_kinds.h"

namespace parton {

Tensor read_idx(const std::filesystem::path& file) {
  return reading(file, [&] {
    const FileFormat format = format_of_file(file);
    const std::uint64_t file_size = ByteReader::open(file).remaining();
    const std::unique_ptr<gzFile_s, int (*)(gzFile)> stream(gzopen(file.c_str(), "rb"), gzclose);
    require(stream != nullptr, "cannot open it");
    // zlib reads a plain file as it is. Of a compressed one, only a bound on the size is known.
    const std::uint64_t size =
        gzdirect(stream.get()) != 0 ? file_size : file_size * best_deflate_ratio;
    // zlib forgets an error at its next call.
    bool is_damaged = false;
    const auto read = [&](void* destination, std::size_t bytes) {
      const std::size_t count = gzfread(destination, 1, bytes, stream.get());
      int status = Z_OK;
      gzerror(stream.get(), &status);
      is_damaged |= status != Z_OK;
      return count;
    };
    ByteReader in(read, size);

    const auto header = in.read<std::array<std::uint8_t, 4>>("the header");
    const bool is_idx = header[0] == 0 && header[1] == 0 && header[3] > 0;
    if (!is_idx && format.kind != FileKind::gzip) format.refuse_if_known("an IDX file");
    require(is_idx, "it is not an IDX file");
    require(header[2] == 0x08,
            "its element type is {:#04x}, but only unsigned bytes (0x08) are read", header[2]);
    Shape shape;
    while (shape.rank() < header[3]) {
      shape.push_back(__builtin_bswap32(in.read<std::uint32_t>("an extent")));
    }
    Tensor array = read_elements(in, shape, stored_type_of(DType::uint8));
    char beyond = 0;  // Reading up to the end is what checks the CRC.
    require(read(&beyond, 1) == 0, "it holds more than its shape {}", shape);
    require(!is_damaged, "it is damaged or cut short");
    return array;
  });
}

}  // namespace parton
