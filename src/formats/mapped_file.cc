#include "formats/mapped_file.h"

#include <cerrno>
#include <fcntl.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <system_error>
#include <unistd.h>

#include "base/error.h"

namespace parton {

MappedFile::MappedFile(const std::filesystem::path& file) {
  const int descriptor = open(file.c_str(), O_RDONLY | O_CLOEXEC);
  struct stat status {};
  void* const start = descriptor < 0 || fstat(descriptor, &status) != 0
                          ? MAP_FAILED
                          : mmap(nullptr, status.st_size, PROT_READ, MAP_PRIVATE, descriptor, 0);
  const int cause = errno;
  if (descriptor >= 0) close(descriptor);
  if (start == MAP_FAILED) fail("cannot map it: {}", std::generic_category().message(cause));
  bytes_ = {static_cast<std::byte*>(start), static_cast<std::size_t>(status.st_size)};
}

MappedFile::~MappedFile() { munmap(bytes_.data(), bytes_.size()); }

std::shared_ptr<Storage> MappedFile::storage_at(std::size_t offset, std::size_t count,
                                                std::size_t alignment) const {
  auto storage =
      std::make_shared<Storage>(bytes_.data() + offset, count, [file = shared_from_this()] {});
  storage->set_mapped();
  return offset % alignment == 0 ? storage
                                 : std::make_shared<Storage>(storage, Storage::Misaligned());
}

}  // namespace parton
