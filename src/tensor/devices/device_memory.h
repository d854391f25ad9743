// A device with memory of its own: which storages have a copy there, and launches on those copies.
#pragma once

#include <mutex>
#include <optional>
#include <span>
#include <string>
#include <unordered_map>
#include <unordered_set>

#include "tensor/devices/buffer_pool.h"
#include "tensor/devices/known_constants.h"
#include "tensor/devices/work_queue.h"

namespace parton {

class Observer;
struct KernelCall;

/// One device's copies of storages, its allocator and its queue. Thread-safe, and never destroyed.
class DeviceMemory final : public RemoteMemory {
 public:
  struct Launch {
    std::string what;  ///< The prefix of any error message.
    const Tensors& inputs;
    const Tensors& outputs;  ///< From blank().
    std::size_t scratch_bytes = 0;
    /// Outputs that take the buffers of inputs, which nobody will read again.
    std::span<const Reuse> in_place{};
    /// To test a backend: the other outputs and the scratch memory start out as this byte.
    std::optional<std::byte> filling{};
    /// How many of the last inputs are the recipe's own tables. The recipe cache may keep those
    /// after every block is gone, so release_spare_buffers() frees their copies.
    std::size_t tables = 0;
  };

  /// `name` is the Device's.
  DeviceMemory(std::string backend, std::string name, std::unique_ptr<DeviceDriver> driver);
  /// Throws for a driver that no backend has listed.
  static DeviceMemory& of(const DeviceDriver& driver);
  /// The device whose launch wrote the tensor, or null. It does not run a pending graph.
  static DeviceMemory* home_of(const Tensor& tensor);
  static void for_each(FunctionRef<void(DeviceMemory&)> visit);

  const std::string& name() const { return name_; }
  DeviceDriver& driver() const { return *driver_; }

  /// A tensor that has no elements until a launch writes them.
  Tensor blank(const TensorSpec& spec);
  std::shared_ptr<Storage> blank_storage(std::size_t bytes);
  /// Uploads the inputs that are not here yet, and has `enqueue` queue the work. If memory runs
  /// out, it makes room and tries once more. If it throws, the inputs are as they were.
  void launch(const Launch& launch, FunctionRef<void(const Bindings&)> enqueue);
  /// Called from `enqueue`: reports a part of the launch to an observer, with the device's own
  /// timestamps.
  void observe(Observer& observer, KernelCall call, FunctionRef<void()> work);
  /// Uploads the tensor, unless this device has a copy.
  void receive(const Tensor& tensor);

  /// Waits for all work. Throws a failure that no read has thrown.
  void synchronize();
  /// Releases every buffer that none of the program's tensors needs.
  void release_spare_buffers() noexcept;

  void download(const Storage& storage, std::byte* destination) override;
  void forget(std::uint64_t version) noexcept override;

 private:
  struct Copy {
    const Storage* storage;  // The storage's destructor calls forget(), so this never dangles.
    BufferPool::Buffer buffer{};
    std::shared_ptr<Submission> writer{};
  };
  class Lock;

  // The caller of these holds the lock.
  Copy& add_copy(const Storage& storage);
  Copy& copy_of(const Tensor& tensor);
  void fill(void* buffer, std::size_t bytes, std::byte filling);
  void enqueue_launch(const Launch& launch, const Tensors& operands,
                      FunctionRef<void(const Bindings&)> enqueue);
  std::shared_ptr<Submission> transfer(const char* direction, const Storage& storage,
                                       Submission submission, FunctionRef<void()> enqueue);

  // The caller of these must not hold it.
  void with_room(const Tensors& inputs, const std::string& what, FunctionRef<void()> work);
  void make_room();
  void wait_for(FunctionRef<std::shared_ptr<DeviceEvent>()> choose);

  const std::string backend_;
  const std::string name_;
  const std::unique_ptr<DeviceDriver> driver_;
  KnownConstants constants_;  // Not used under the lock, since it may destroy storages.
  // Recursive, since a driver may destroy a tensor, which calls forget().
  std::recursive_mutex mutex_;
  BufferPool pool_{*driver_};
  WorkQueue queue_{*driver_};
  std::unordered_map<std::uint64_t, Copy> copies_;  // By the storage's version.
  std::unordered_set<std::uint64_t> tables_;  // The versions of the copies of recipes' tables.
  BufferPool::Buffer scratch_;                // Launches run one after another, so they share it.
};

}  // namespace parton
