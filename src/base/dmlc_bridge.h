// Wrappers for DMLC-Core, some of whose headers do not compile as C++20. No type or exception of
// DMLC's gets past them.
#pragma once

#include <cstddef>
#include <functional>
#include <memory>
#include <string>
#include <vector>

namespace parton::dmlc_bridge {

enum class Table { operators, backends, collectors };

// The registries are not synchronized and never forget an entry.
void registry_add(Table table, const std::string& name, std::shared_ptr<void> entry);
void* registry_find(Table table, const std::string& name);
std::vector<std::string> registry_names(Table table);

/// A local file, read from start to end.
class FileStream {
 public:
  /// Throws Error, with the system's reason, if it cannot be opened.
  explicit FileStream(const std::string& absolute_path);
  ~FileStream();
  FileStream(const FileStream&) = delete;
  FileStream& operator=(const FileStream&) = delete;

  /// Returns the number of bytes read, which is less than `bytes` at the end of the file.
  std::size_t read(void* destination, std::size_t bytes);

 private:
  struct Impl;
  std::unique_ptr<Impl> impl_;
};

/// The records of a RecordIO file, by where they start. Thread-safe.
class RecordFile {
 public:
  explicit RecordFile(const std::string& absolute_path);
  ~RecordFile();
  RecordFile(const RecordFile&) = delete;
  RecordFile& operator=(const RecordFile&) = delete;

  /// Throws Error if no whole record is there.
  std::string read(std::size_t offset) const;

 private:
  struct Impl;
  std::unique_ptr<Impl> impl_;
};

/// Calls `produce` on a thread of its own, up to `ahead` times before the results are taken.
class Prefetcher {
 public:
  using Item = std::shared_ptr<void>;

  /// `produce` returns null at the end. It must not throw.
  Prefetcher(std::size_t ahead, std::function<Item()> produce);
  ~Prefetcher();
  Prefetcher(const Prefetcher&) = delete;
  Prefetcher& operator=(const Prefetcher&) = delete;

  /// Null at the end.
  Item next();

 private:
  struct Impl;
  std::unique_ptr<Impl> impl_;
};

}  // namespace parton::dmlc_bridge
