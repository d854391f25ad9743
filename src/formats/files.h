// Reading bytes with their size in mind.
#pragma once

#include <cstddef>
#include <cstdint>
#include <filesystem>
#include <functional>
#include <memory>
#include <optional>
#include <string>
#include <string_view>

#include <parton/file_bytes.h>

namespace parton {

class MappedFile;
class Storage;

enum class Access { copied, mapped };

/// What a reader is given: a file's path, or its content.
struct InputFile {
  InputFile(std::filesystem::path file) : path(std::move(file)) {}
  InputFile(const FileBytes& file) : path(file.name), bytes(file.bytes) {}

  std::filesystem::path path;  ///< With `bytes`, only a name for errors.
  std::optional<std::string_view> bytes;
};

/// A stream of known length. It checks each request against what is left before taking memory.
class ByteReader {
 public:
  /// `source` fills a buffer, and returns how many bytes it had.
  using Source = std::function<std::size_t(void* destination, std::size_t bytes)>;

  ByteReader(Source source, std::uint64_t size) : source_(std::move(source)), size_(size) {}
  static ByteReader open(const InputFile& input, Access access = Access::copied);
  /// The bytes must outlive it.
  static ByteReader of(std::string_view bytes);

  std::uint64_t remaining() const { return size_ - position_; }
  /// Throws "cut short" unless that many bytes are left for `what`.
  void expect(std::uint64_t bytes, std::string_view what) const;

  void read(void* destination, std::size_t bytes, std::string_view what);
  void skip(std::uint64_t bytes, std::string_view what);
  std::string read_text(std::uint64_t bytes, std::string_view what);
  /// The next bytes where they lie, if the file is mapped. Otherwise null.
  std::shared_ptr<Storage> try_view(std::size_t bytes, std::size_t alignment,
                                    std::string_view what);
  template <class T>
  T read(std::string_view what) {
    T value;
    read(&value, sizeof value, what);
    return value;
  }

 private:
  Source source_;
  std::shared_ptr<const MappedFile> mapping_;  // In the place of the source, if it is set.
  std::uint64_t size_;
  std::uint64_t position_ = 0;
};

/// Deflate shrinks at most this much, so a larger claim is false and gets no memory.
inline constexpr std::uint64_t best_deflate_ratio = 1032;

/// The first `most` bytes, or all if there are fewer.
std::string read_start(const InputFile& file, std::uint64_t most);

/// Converts UTF-16 that has a byte order mark, which Windows PowerShell writes when its output is
/// redirected. Any other text stays as it is.
std::string as_utf8(std::string text);

/// `text` with a question mark for each control character, and U+FFFD for what is not UTF-8.
std::string printable(std::string_view text);

/// Throws the exception that is being handled again, as one short line that names the file.
[[noreturn]] void throw_about_file(const std::filesystem::path& file);

template <class Work>
decltype(auto) reading(const std::filesystem::path& file, const Work& work) {
  try {
    return work();
  } catch (...) {
    throw_about_file(file);
  }
}

}  // namespace parton
