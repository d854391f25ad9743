// Writing files whole or not at all.
#pragma once

#include <cstdint>
#include <cstdio>
#include <filesystem>
#include <string_view>
#include <vector>

#include <parton/function_ref.h>
#include <parton/tensor.h>

namespace parton {

using ByteSink = FunctionRef<void(std::string_view bytes)>;

template <class T>
void put(ByteSink out, T value) {
  out({reinterpret_cast<const char*>(&value), sizeof value});
}
void put_elements(ByteSink out, const Tensor& tensor);

/// A file that gets a name only when it is whole, so that even a killed process leaves no part of
/// one. Where the system cannot do that, it has the name from the start. It is a ByteSink.
class FreshFile {
 public:
  explicit FreshFile(std::filesystem::path name);
  FreshFile(const FreshFile&) = delete;
  FreshFile& operator=(const FreshFile&) = delete;
  ~FreshFile();

  void operator()(std::string_view bytes) const;
  /// As in stdio.
  void seek(std::int64_t offset, int whence) const;
  std::int64_t tell() const;

 private:
  friend class FileTransaction;
  void publish() const;

  std::filesystem::path name_;
  std::FILE* stream_;
  bool has_name_;
};

/// Files that change together. Each is written beside its target first, and only commit() touches
/// the targets. If that fails or is killed, any reader finds all the old files or all the new ones.
class FileTransaction {
 public:
  FileTransaction();
  FileTransaction(const FileTransaction&) = delete;
  FileTransaction& operator=(const FileTransaction&) = delete;
  ~FileTransaction();

  void write(const std::filesystem::path& target, FunctionRef<void(const FreshFile&)> produce);
  void commit();

 private:
  struct Entry;
  std::vector<Entry> entries_;
};

}  // namespace parton
