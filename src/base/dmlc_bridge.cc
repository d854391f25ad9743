#include "base/dmlc_bridge.h"

#include <cerrno>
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
  std::unique_ptr<dmlc::SeekStream> stream;
  std::mutex mutex;
};

RecordFile::RecordFile(const std::string& absolute_path) : impl_(std::make_unique<Impl>()) {
  const std::string uri = "file://" + absolute_path;
  impl_->stream.reset(dmlc::SeekStream::CreateForRead(uri.c_str(), /*allow_null=*/true));
  if (!impl_->stream) throw Error("cannot open it: " + std::generic_category().message(errno));
}

RecordFile::~RecordFile() = default;

std::string RecordFile::read(std::size_t offset) const {
  const std::lock_guard lock(impl_->mutex);
  std::string record;
  bool is_whole = false;
  try {
    impl_->stream->Seek(offset);
    is_whole = dmlc::RecordIOReader(impl_->stream.get()).NextRecord(&record);
  } catch (const dmlc::Error&) {  // Its message holds a time and a stack trace, and no cause.
    is_whole = false;
  }
  if (!is_whole) throw Error("the file has changed since it was opened");
  return record;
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
