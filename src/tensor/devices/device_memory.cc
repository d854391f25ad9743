#include "tensor/devices/device_memory.h"

#include <algorithm>

#include "base/counters.h"
#include "base/error.h"
#include "tensor/devices/reclaim.h"
#include "tensor/dispatch/observer.h"
#include "tensor/tracing/trace.h"
#include "tensor/values/tensor_impl.h"

namespace parton {

// A storage's destructor takes the lock of every device, so storages are released only after this
// lock is. The TracePause keeps the operators that a driver invokes on the CPU.
class DeviceMemory::Lock : TracePause {
 public:
  explicit Lock(DeviceMemory& device) : device_(device) { device_.mutex_.lock(); }
  ~Lock() {
    const Submissions settled = device_.queue_.take_settled();
    device_.mutex_.unlock();
    for (const std::shared_ptr<Submission>& work : settled) work->uploaded = nullptr;
  }

 private:
  DeviceMemory& device_;
};

DeviceMemory::DeviceMemory(std::string backend, std::string name,
                           std::unique_ptr<DeviceDriver> driver)
    : backend_(std::move(backend)), name_(std::move(name)), driver_(std::move(driver)) {
  enlist();
}

void DeviceMemory::for_each(FunctionRef<void(DeviceMemory&)> visit) {
  for (RemoteMemory* memory = first(); memory != nullptr; memory = memory->next()) {
    visit(static_cast<DeviceMemory&>(*memory));
  }
}

DeviceMemory& DeviceMemory::of(const DeviceDriver& driver) {
  DeviceMemory* found = nullptr;
  for_each([&](DeviceMemory& device) { found = &device.driver() == &driver ? &device : found; });
  require(found != nullptr, "the driver is none of a backend's devices()");
  return *found;
}

DeviceMemory* DeviceMemory::home_of(const Tensor& tensor) {
  const std::shared_ptr<Storage>& storage = tensor.impl().storage;
  return storage ? static_cast<DeviceMemory*>(storage->home()) : nullptr;
}

std::shared_ptr<Storage> DeviceMemory::blank_storage(std::size_t bytes) {
  return bytes == 0 ? std::make_shared<Storage>(0) : std::make_shared<Storage>(bytes, *this);
}

Tensor DeviceMemory::blank(const TensorSpec& spec) {
  return make_tensor({.spec = spec, .storage = blank_storage(spec.num_bytes())});
}

DeviceMemory::Copy& DeviceMemory::add_copy(const Storage& storage) {
  storage.note_remote_copy();
  Copy& copy = copies_.try_emplace(storage.version(), Copy{&storage}).first->second;
  copy.writer = nullptr;
  return copy;
}

DeviceMemory::Copy& DeviceMemory::copy_of(const Tensor& tensor) {
  const std::shared_ptr<Storage> storage = storage_of(tensor);
  const auto found = copies_.find(storage->version());
  if (found != copies_.end() && found->second.writer &&
      !(found->second.writer->failure && storage->is_on_host())) {
    return found->second;
  }
  require(storage->is_on_host(), "a tensor has no value, since its launch was never made");
  Copy& copy = add_copy(*storage);
  if (copy.buffer.bytes == 0) copy.buffer = pool_.take(storage->size());
  copy.writer = transfer("upload", *storage, {.what = "", .uploaded = storage}, [&] {
    driver_->upload(storage->data(), copy.buffer.handle, storage->size());
    counters.bytes_to_device += static_cast<std::int64_t>(storage->size());
  });
  return copy;
}

std::shared_ptr<Submission> DeviceMemory::transfer(const char* direction, const Storage& storage,
                                                   Submission submission,
                                                   FunctionRef<void()> enqueue) {
  const std::string what =
      fmt::format("device '{}': the {} of {} bytes", name_, direction, storage.size());
  submission.what = what;
  Observer* const observer = current_observer;
  const ObserverPause unobserved;
  return queue_.submit(std::move(submission), [&] {
    try {
      if (observer == nullptr) return enqueue();
      const auto bytes = static_cast<std::int64_t>(storage.size());
      observe(*observer,
              {.site = current_site,
               .name = direction,
               .op = fmt::format("({})", direction),
               .blocks = {current_site.block},
               .inputs = {{{bytes}, DType::uint8}},
               .backend = backend_,
               .algorithm = "transfer",
               .bytes = static_cast<double>(bytes)},
              enqueue);
    } catch (...) {
      if (is_out_of_memory()) throw;
      throw DeviceError(fmt::format("{}: {}", what, current_exception_text()));
    }
  });
}

void DeviceMemory::observe(Observer& observer, KernelCall call, FunctionRef<void()> work) {
  DeviceTime time;
  call.device = name_;
  call.device_time = &time;
  observer.kernel(call, [&] {
    work();
    const std::unique_ptr<DeviceEvent> event = driver_->record();
    ++counters.device_waits;
    event->wait();
    time = event->time();
  });
}

void DeviceMemory::fill(void* buffer, std::size_t bytes, std::byte filling) {
  const auto source = std::make_shared<Storage>(bytes);
  std::fill_n(source->data(), bytes, filling);
  queue_.submit({.what = "filling a buffer", .uploaded = source},
                [&] { driver_->upload(source->data(), buffer, bytes); });
}

// Whatever can fail comes before `enqueue`, which may overwrite inputs.
void DeviceMemory::enqueue_launch(const Launch& launch, const Tensors& operands,
                                  FunctionRef<void(const Bindings&)> enqueue) {
  Submission submission{launch.what};
  std::vector<TensorView> views;
  std::vector<Copy*> copies;  // Like `views`: the inputs, then the outputs. Null if empty.
  for (const Tensor& input : operands) {
    const TensorSpec& spec = input.impl().spec;
    Copy* const copy = copies.emplace_back(spec.num_bytes() > 0 ? &copy_of(input) : nullptr);
    views.push_back({copy != nullptr ? copy->buffer.handle : nullptr, spec});
    if (copy != nullptr) submission.sources.push_back(copy->writer);
  }
  for (const Copy* const table : std::span(copies).last(launch.tables)) {
    if (table != nullptr && table->storage->is_on_host()) tables_.insert(table->storage->version());
  }
  for (int index = 0; index < std::ssize(launch.outputs); ++index) {
    const Tensor::Impl& output = launch.outputs[index].impl();
    Copy* const copy =
        copies.emplace_back(output.storage->size() > 0 ? &add_copy(*output.storage) : nullptr);
    const auto reuse = std::ranges::find(launch.in_place, index, &Reuse::output);
    if (copy == nullptr || reuse != launch.in_place.end()) {
      views.push_back({copy != nullptr ? views[reuse->input].data : nullptr, output.spec});
      continue;
    }
    if (copy->buffer.bytes == 0) copy->buffer = pool_.take(output.storage->size());
    if (launch.filling) fill(copy->buffer.handle, copy->buffer.bytes, *launch.filling);
    views.push_back({copy->buffer.handle, output.spec});
  }
  if (launch.scratch_bytes > scratch_.bytes) {
    pool_.give_back(std::exchange(scratch_, {}));
    scratch_ = pool_.take(launch.scratch_bytes);
  }
  if (launch.filling && launch.scratch_bytes > 0) {
    fill(scratch_.handle, launch.scratch_bytes, *launch.filling);
  }

  const std::size_t inputs = operands.size();
  const std::shared_ptr<Submission> writer = queue_.submit(std::move(submission), [&] {
    enqueue({std::span(views).first(inputs), std::span(views).subspan(inputs),
             static_cast<std::byte*>(scratch_.handle)});
  });
  ++counters.device_launches;
  for (Copy* const output : std::span(copies).subspan(inputs)) {
    if (output != nullptr) output->writer = writer;
  }
  for (const auto [output, input] : launch.in_place) {
    if (copies[input] == nullptr) continue;
    copies[inputs + output]->buffer = std::exchange(copies[input]->buffer, {});
    copies[input]->writer = nullptr;
  }
}

void DeviceMemory::launch(const Launch& launch, FunctionRef<void(const Bindings&)> enqueue) {
  Tensors inputs = launch.inputs;
  const auto is_overwritten = [&](const Tensor& tensor) {
    return std::ranges::any_of(launch.in_place, [&](Reuse reuse) {
      return launch.inputs[reuse.input].impl().storage == tensor.impl().storage;
    });
  };
  for (Tensor& input : inputs) {
    if (launch.filling || !KnownConstants::covers(input) || is_overwritten(input)) continue;
    if (Tensor shared = constants_.shared_form_of(input); !is_overwritten(shared)) {
      input = std::move(shared);
    }
  }
  with_room(inputs, launch.what, [&] { enqueue_launch(launch, inputs, enqueue); });
}

void DeviceMemory::receive(const Tensor& tensor) {
  if (spec_of(tensor).num_bytes() == 0) return;
  with_room({tensor}, fmt::format("device '{}'", name_), [&] { copy_of(tensor); });
}

void DeviceMemory::with_room(const Tensors& inputs, const std::string& what,
                             FunctionRef<void()> work) {
  for (const Tensor& input : inputs) {  // Transfers between devices go through the host.
    if (const auto storage = storage_of(input); storage->home() != this) storage->data();
  }
  wait_for([&] { return queue_.event_to_catch_up_with(); });
  for (bool has_made_room = false;; has_made_room = true) {
    try {
      const Lock lock(*this);
      return work();
    } catch (const OutOfMemory& error) {
      if (has_made_room) {
        const std::string_view problem = error.what();
        throw OutOfMemory(problem.starts_with(what) ? error.what()
                                                    : fmt::format("{}: {}", what, problem));
      }
    } catch (const Error&) {
      throw;
    } catch (const std::bad_alloc&) {
      throw;
    } catch (...) {
      throw DeviceError(fmt::format("{}: {}", what, current_exception_text()));
    }
    make_room();
  }
}

// The final wait lets the driver free the buffers that queued work still used.
void DeviceMemory::make_room() {
  release_prepared_weights();
  {
    const Lock lock(*this);
    std::erase_if(copies_, [&](const auto& entry) {
      const Copy& copy = entry.second;
      if (copy.storage->is_on_host()) pool_.give_back(copy.buffer);
      return copy.storage->is_on_host();
    });
  }
  release_spare_buffers();
  wait_for([&] { return queue_.latest_event(); });
}

// Without the lock, so that other threads can go on launching.
void DeviceMemory::wait_for(FunctionRef<std::shared_ptr<DeviceEvent>()> choose) {
  std::shared_ptr<DeviceEvent> event;
  {
    const Lock lock(*this);
    queue_.settle();
    event = choose();
  }
  if (!event) return;
  ++counters.device_waits;
  try {
    const TracePause eager;
    const ObserverPause unobserved;
    event->wait();
  } catch (...) {  // settle() keeps it for those who read the values.
  }
  const Lock lock(*this);
  queue_.settle();
}

void DeviceMemory::download(const Storage& storage, std::byte* destination) {
  std::shared_ptr<Submission> reader;
  wait_for([&]() -> std::shared_ptr<DeviceEvent> {
    if (storage.is_on_host()) {  // Another thread was quicker, and the copy may be gone.
      std::copy_n(storage.data(), storage.size(), destination);
      return nullptr;
    }
    const auto found = copies_.find(storage.version());
    require(found != copies_.end() && found->second.writer,
            "a tensor has no value, since its launch was never made");
    const Copy& copy = found->second;
    if (copy.writer->failure) queue_.report(copy.writer->failure);
    reader = transfer("download", storage, {"", {copy.writer}}, [&] {
      driver_->download(copy.buffer.handle, destination, storage.size());
      counters.bytes_from_device += static_cast<std::int64_t>(storage.size());
    });
    return reader->event;
  });
  const Lock lock(*this);
  if (!reader) return;
  if (reader->failure) queue_.report(reader->failure);
  if (reader->event) {
    throw DeviceError(fmt::format("device '{}': an event is not done after its wait()", name_));
  }
}

void DeviceMemory::forget(std::uint64_t version) noexcept {
  const std::lock_guard lock(mutex_);
  tables_.erase(version);
  const auto found = copies_.find(version);
  if (found == copies_.end()) return;
  pool_.give_back(found->second.buffer);
  copies_.erase(found);
}

void DeviceMemory::synchronize() {
  wait_for([&] { return queue_.latest_event(); });
  const Lock lock(*this);
  queue_.report_next_failure();
}

void DeviceMemory::release_spare_buffers() noexcept {
  constants_.clear();
  const Lock lock(*this);
  queue_.settle();  // An upload holds its storage until it is settled.
  while (!tables_.empty()) forget(*tables_.begin());
  pool_.give_back(std::exchange(scratch_, {}));
  pool_.empty();
}

DeviceEvent::~DeviceEvent() = default;
DeviceDriver::~DeviceDriver() = default;

Tensor compute_on(DeviceDriver& device, const TensorSpec& spec, const Tensors& inputs,
                  FunctionRef<void(const Bindings&)> enqueue) {
  DeviceMemory& memory = DeviceMemory::of(device);
  Tensors values;
  for (const Tensor& input : inputs) {
    values.push_back(make_tensor({.spec = spec_of(input), .storage = storage_of(input)}));
  }
  const Tensors outputs{memory.blank(spec)};
  memory.launch({fmt::format("device '{}': compute_on()", memory.name()), values, outputs},
                enqueue);
  return outputs[0];
}

void synchronize() {
  if (Trace::current() != nullptr || CpuScope::is_active()) return;
  mark_step();
  DeviceMemory::for_each([](DeviceMemory& device) { device.synchronize(); });
}

}  // namespace parton
