// A device that is as awkward as a real one can be. Its buffers are numbers, which the host cannot
// dereference, and it starts no work until someone waits for it.
#pragma once

#include <algorithm>
#include <atomic>
#include <deque>
#include <functional>
#include <map>
#include <mutex>
#include <utility>
#include <vector>

#include <parton/device_driver.h>
#include <parton/error.h>

namespace mock {

using Memory = std::shared_ptr<std::vector<std::byte>>;
using Command = std::function<void()>;

/// Runs batches of commands in order. Each command takes a microsecond on its clock.
class Queue {
 public:
  struct Batch {
    std::vector<Command> commands;
    parton::DeviceTime time{};
    std::exception_ptr failure{};
    std::atomic<bool> is_done{false};
  };

  std::shared_ptr<Batch> submit(std::vector<Command> commands) {
    const std::lock_guard lock(mutex_);
    return waiting_.emplace_back(new Batch{std::move(commands)});
  }

  void run_until(const Batch& last) {
    const std::lock_guard lock(mutex_);
    for (; !last.is_done; waiting_.pop_front()) {
      Batch& batch = *waiting_.front();
      batch.time.start = clock_;
      batch.time.end = clock_ += 1000 * std::ssize(batch.commands);
      try {
        for (const Command& command : std::exchange(batch.commands, {})) command();
      } catch (...) {
        batch.failure = std::current_exception();
      }
      batch.is_done = true;
    }
  }

 private:
  std::mutex mutex_;
  std::deque<std::shared_ptr<Batch>> waiting_;
  std::int64_t clock_ = 0;
};

class Event : public parton::DeviceEvent {
 public:
  Event(Queue& queue, std::vector<Command> commands)
      : queue_(queue), batch_(queue.submit(std::move(commands))) {}

  bool is_done() override { return batch_->is_done; }
  void wait() override {
    queue_.run_until(*batch_);
    if (batch_->failure) std::rethrow_exception(batch_->failure);
  }
  parton::DeviceTime time() override { return batch_->time; }

 private:
  Queue& queue_;
  std::shared_ptr<Queue::Batch> batch_;
};

class Driver : public parton::DeviceDriver {
 public:
  std::string description() const override { return "a mock device"; }

  void* allocate(std::size_t bytes) override {
    if (used + bytes > capacity) throw parton::OutOfMemory("the mock device is full");
    void* const buffer = reinterpret_cast<void*>(++allocations);
    buffers_[buffer] = std::make_shared<std::vector<std::byte>>(bytes);
    used += bytes;
    return buffer;
  }
  // Queued commands share the memory, so it lasts until they have run.
  void release(void* buffer) noexcept override {
    used -= buffers_.extract(buffer).mapped()->size();
  }

  void upload(const void* from, void* buffer, std::size_t bytes) override {
    enqueue([=, memory = memory_of(buffer)] {
      std::copy_n(static_cast<const std::byte*>(from), bytes, memory->data());
    });
  }
  void download(void* buffer, void* to, std::size_t bytes) override {
    enqueue([=, memory = memory_of(buffer)] {
      std::copy_n(memory->data(), bytes, static_cast<std::byte*>(to));
    });
  }
  std::unique_ptr<parton::DeviceEvent> record() override {
    return std::make_unique<Event>(queue_, std::exchange(commands_, {}));
  }

  // For the backend's recipes.
  void enqueue(Command command) { commands_.push_back(std::move(command)); }
  Memory memory_of(void* buffer) const {
    return buffer != nullptr ? buffers_.at(buffer) : std::make_shared<std::vector<std::byte>>();
  }

  std::size_t capacity = std::size_t{4} << 30;
  std::size_t used = 0;
  std::uintptr_t allocations = 0;

 private:
  std::map<void*, Memory> buffers_;
  std::vector<Command> commands_;
  Queue queue_;
};

}  // namespace mock
