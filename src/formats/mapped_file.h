// A file as read-only memory.
#pragma once

#include <filesystem>
#include <memory>
#include <span>

#include "base/storage.h"

namespace parton {

class MappedFile : public std::enable_shared_from_this<MappedFile> {
 public:
  explicit MappedFile(const std::filesystem::path& file);
  MappedFile(const MappedFile&) = delete;
  MappedFile& operator=(const MappedFile&) = delete;
  ~MappedFile();

  std::span<std::byte> bytes() const { return bytes_; }
  /// Some of those, as a storage that keeps the mapping alive. If `offset` is no multiple of
  /// `alignment`, they are copied when they are read.
  std::shared_ptr<Storage> storage_at(std::size_t offset, std::size_t count,
                                      std::size_t alignment) const;

 private:
  std::span<std::byte> bytes_;
};

}  // namespace parton
