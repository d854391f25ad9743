// Writing files whole or not at all.
#pragma once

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

/// Files that appear together. Each is written beside its target first; only commit() touches the
/// targets, and it puts the earlier files back if it cannot replace them all.
class FileTransaction {
 public:
  FileTransaction();
  FileTransaction(const FileTransaction&) = delete;
  FileTransaction& operator=(const FileTransaction&) = delete;
  ~FileTransaction();

  void write(const std::filesystem::path& target, FunctionRef<void(ByteSink)> produce);
  void commit();

 private:
  struct Entry;
  std::vector<Entry> entries_;
};

}  // namespace parton
