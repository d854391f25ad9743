#include "base/dmlc_bridge.h"

#include <cerrno>
#include <cstdio>
#include <mutex>
#include <system_error>
#include <utility>

#include <dmlc/io.h>
#include <dmlc/recordio.h>
#include <dmlc/registry.h>
#include <dmlc/threadediter.h>

#include <parton/error.h>

namespace parton::dmlc_bridge {

template <Table>
struct Entry {
  std::string name;
  std::shared_ptr<void> value;
};
using OperatorEntry = Entry<Table::operators>;
using BackendEntry = Entry<Table::backends>;
using CollectorEntry = Entry<Table::collectors>;

}  // namespace parton::dmlc_bridge

namespace dmlc {

// In place of DMLC_REGISTRY_ENABLE, whose registries are destroyed at exit: static blocks and
// graphs may still refer to the entries then.
template <>
Registry<parton::dmlc_bridge::OperatorEntry>* Registry<parton::dmlc_bridge::OperatorEntry>::Get() {
  static auto* const instance = new Registry;
  return instance;
}

template <>
Registry<parton::dmlc_bridge::BackendEntry>* Registry<parton::dmlc_bridge::BackendEntry>::Get() {
  static auto* const instance = new Registry;
  return instance;
}

template <>
Registry<parton::dmlc_bridge::CollectorEntry>*
Registry<parton::dmlc_bridge::CollectorEntry>::Get() {
  static auto* const instance = new Registry;
  return instance;
}

}  // namespace dmlc

namespace parton::dmlc_bridge {
namespace {

template <class Work>
auto with_registry(Table table, const Work& work) {
  if (table == Table::operators) return work(*dmlc::Registry<OperatorEntry>::Get());
  if (table == Table::backends) return work(*dmlc::Registry<BackendEntry>::Get());
  return work(*dmlc::Registry<CollectorEntry>::Get());
}

}  // namespace

void registry_add(Table table, const std::string& name, std::shared_ptr<void> entry) {
  with_registry(table,
                [&](auto& registry) { registry.__REGISTER__(name).value = std::move(entry); });
}

void* registry_find(Table table, const std::string& name) {
  return with_registry(table, [&](auto& registry) {
    const auto* const entry = registry.Find(name);
    return entry == nullptr ? nullptr : entry->value.get();
  });
}

std::vector<std::string> registry_names(Table table) {
  return with_registry(table, [](auto& registry) { return registry.ListAllNames(); });
}

struct FileStream::Impl {
  std::unique_ptr<dmlc::Stream> stream;
};

FileStream::FileStream(const std::string& absolute_path) : impl_(std::make_unique<Impl>()) {
  // The explicit scheme keeps a path that looks like a URI on the local file system.
  const std::string uri = "file://" + absolute_path;
  impl_->stream.reset(dmlc::Stream::Create(uri.c_str(), "r", /*allow_null=*/true));
  if (!impl_->stream) throw Error("cannot open it: " + std::generic_category().message(errno));
}

FileStream::~FileStream() = default;

std::size_t FileStream::read(void* destination, std::size_t bytes) {
  return impl_->stream->Read(destination, bytes);
}

struct RecordFile::Impl {
  // DMLC's own message holds a time and a stack trace, and says less than the offset does.
  bool next(std::string& record) const {
    const std::size_t offset = stream->Tell();
    try {
      return dmlc::RecordIOReader(stream.get()).NextRecord(&record);
    } catch (const dmlc::Error&) {
      throw Error("it is not a RecordIO file, or is damaged or cut short at offset " +
                  std::to_string(offset));
    }
  }

  std::unique_ptr<dmlc::SeekStream> stream;
  std::vector<std::size_t> offsets;
  std::mutex mutex;
};

RecordFile::RecordFile(const std::string& absolute_path) : impl_(std::make_unique<Impl>()) {
  const std::string uri = "file://" + absolute_path;
  impl_->stream.reset(dmlc::SeekStream::CreateForRead(uri.c_str(), /*allow_null=*/true));
  if (!impl_->stream) throw Error("cannot open it: " + std::generic_category().message(errno));
  std::string record;
  for (std::size_t offset = 0; impl_->next(record); offset = impl_->stream->Tell()) {
    impl_->offsets.push_back(offset);
  }
}

RecordFile::~RecordFile() = default;

std::size_t RecordFile::size() const { return impl_->offsets.size(); }

std::string RecordFile::read(std::size_t index) const {
  const std::lock_guard lock(impl_->mutex);
  impl_->stream->Seek(impl_->offsets.at(index));
  std::string record;
  if (!impl_->next(record)) throw Error("it has become shorter since it was opened");
  return record;
}

std::vector<std::string> read_record_split(const std::string& absolute_path, int part, int parts) {
  // DMLC would take a ';', '?', '#' or regular expression in the path for its own syntax.
  const std::unique_ptr<std::FILE, int (*)(std::FILE*)> file(
      std::fopen(absolute_path.c_str(), "re"), std::fclose);
  if (!file) throw Error("cannot open it: " + std::generic_category().message(errno));
  const std::string uri = "file:///proc/self/fd/" + std::to_string(fileno(file.get()));
  try {
    const std::unique_ptr<dmlc::InputSplit> split(
        dmlc::InputSplit::Create(uri.c_str(), part, parts, "recordio"));
    std::vector<std::string> records;
    for (dmlc::InputSplit::Blob record{}; split->NextRecord(&record);) {
      records.emplace_back(static_cast<const char*>(record.dptr), record.size);
    }
    return records;
  } catch (const dmlc::Error&) {
    throw Error("it is not a RecordIO file, or is damaged or cut short");
  }
}

struct Prefetcher::Impl {
  dmlc::ThreadedIter<Item> items;
};

Prefetcher::Prefetcher(std::size_t ahead, std::function<Item()> produce)
    : impl_(std::make_unique<Impl>()) {
  impl_->items.set_max_capacity(ahead);
  const auto fill = [produce = std::move(produce)](Item** cell) {
    Item item = produce();
    if (!item) return false;
    if (*cell == nullptr) *cell = new Item;  // The iterator deletes its cells.
    **cell = std::move(item);
    return true;
  };
  impl_->items.Init(fill, [] {});
}

Prefetcher::~Prefetcher() = default;

Prefetcher::Item Prefetcher::next() {
  Item* cell = nullptr;
  if (!impl_->items.Next(&cell)) return nullptr;
  Item item = std::move(*cell);
  impl_->items.Recycle(&cell);
  return item;
}

}  // namespace parton::dmlc_bridge
