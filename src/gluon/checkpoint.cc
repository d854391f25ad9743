// A trainer's state as named arrays, and as a file of them.
#include <parton/random.h>

#include "base/error.h"
#include "gluon/block_impl.h"
#include "gluon/stored_arrays.h"
#include "gluon/trainer_impl.h"
#include "graph/shape_rule.h"
#include "tensor/dispatch/conversion.h"
#include "tensor/values/tensor_impl.h"

namespace parton {
namespace {

// Version 1 has no master weights, and keeps states and BatchNorm in a cast model's 16 bits.
constexpr std::int64_t checkpoint_version = 2;
constexpr const char* loader_place_name = "loader:place";

template <class... Integers>
Tensor integers(Integers... values) {
  return Tensor::from(std::vector{static_cast<std::int64_t>(values)...}, {sizeof...(values)});
}

// A checkpoint's arrays by name. Each is taken once, so whatever is left does not belong.
class Checkpoint {
 public:
  explicit Checkpoint(const NamedTensors& arrays) {
    for (const auto& [name, value] : arrays) arrays_.emplace(name, value);
  }

  bool has(const std::string& name) const { return arrays_.contains(name); }

  Tensor take(const std::string& name, const TensorSpec& spec) {
    require(has(name), "it is no checkpoint of this trainer: it lacks '{}'", name);
    Tensor value = arrays_.extract(name).mapped();
    require(value.dtype() == spec.dtype && is_compatible(spec.shape, value.shape()),
            "'{}' is {}, expected {}", name, value.spec(), spec);
    return value;
  }

  // Of any floating-point type, since a cast may have come after the last step.
  Tensor take_state(const std::string& name, const Shape& shape) {
    const DType stored = has(name) ? arrays_.at(name).dtype() : DType::float32;
    return take(name, {shape, is_floating(stored) ? stored : DType::float32});
  }

  Tensor take_weight(const std::string& name, const Parameter& parameter) {
    const DType dtype = parameter.dtype();
    if (has(name) && dtype == DType::bfloat16)
      arrays_[name] = converted_if_exact(arrays_[name], dtype);
    const bool was_narrower =
        has(name) && parameter.impl().keeps_float32 && widened(arrays_.at(name).dtype()) == dtype;
    return converted(
        take(name, {parameter.shape(), was_narrower ? arrays_.at(name).dtype() : dtype}), dtype);
  }

  std::int64_t take_integer(const std::string& name) {
    return take(name, {{1}, DType::int64}).item<std::int64_t>();
  }

  void require_all_taken() const {
    if (!arrays_.empty()) {
      fail("it is no checkpoint of this trainer: it also holds '{}'", arrays_.begin()->first);
    }
  }

 private:
  TensorMap arrays_;
};

data::LoaderPlace stored_place(const NamedTensors& arrays) {
  Checkpoint checkpoint(arrays);
  require(checkpoint.has(loader_place_name), "it was saved without a loader, so load it without");
  const auto numbers =
      checkpoint.take(loader_place_name, {{4}, DType::int64}).to_vector<std::int64_t>();
  return {numbers[0], numbers[1], static_cast<std::uint64_t>(numbers[2]),
          static_cast<std::uint64_t>(numbers[3])};
}

}  // namespace

NamedTensors Trainer::state() const {
  const CellSnapshot one_version;
  const random::State random = random::state();
  NamedTensors arrays{{"trainer:version", integers(checkpoint_version)},
                      {"trainer:updates:" + impl_->optimizer.name(), integers(impl_->updates)},
                      {"trainer:rate", Tensor::from(std::vector{impl_->rate}, {1})},
                      {"trainer:random", integers(random.seed, random.drawn)}};
  for (const auto& [path, parameter] : parameters()) {
    const Cell& cell = *parameter->impl().cell;
    if (const std::optional<std::uint64_t> seed = cell.deferred_seed()) {
      arrays.push_back({"deferred:" + path, integers(*seed)});
      continue;
    }
    arrays.push_back({"arg:" + path, cell.load()});
    const Impl::Progress& progress = impl_->progress[path];
    if (progress.updates > 0) arrays.push_back({"updates:" + path, integers(progress.updates)});
    if (const Tensor master = progress.master_of(cell); master.defined()) {
      arrays.push_back({"master:" + path, master});
    }
    for (std::size_t i = 0; i < progress.states.size(); ++i) {
      arrays.push_back({fmt::format("state{}:{}", i, path), progress.states[i]});
    }
  }
  return arrays;
}

void Trainer::set_state(const NamedTensors& arrays) {
  Checkpoint checkpoint(arrays);
  const std::int64_t version = checkpoint.take_integer("trainer:version");
  require(version >= 1 && version <= checkpoint_version,
          "it has checkpoint version {}, but this Parton reads versions 1 to {}", version,
          +checkpoint_version);
  const std::int64_t updates =
      checkpoint.take_integer("trainer:updates:" + impl_->optimizer.name());
  const auto rate = checkpoint.take("trainer:rate", {{1}, DType::float64}).item<double>();
  const auto position =
      checkpoint.take("trainer:random", {{2}, DType::int64}).to_vector<std::int64_t>();
  CellValues values;
  std::map<Cell*, std::uint64_t> seeds;
  std::map<std::string, Impl::Progress> all_progress;
  for (const auto& [path, parameter] : parameters()) {
    Cell* const cell = parameter->impl().cell.get();
    Impl::Progress& progress = all_progress[path];
    progress.passes_seen = cell->gradient()->passes();
    if (checkpoint.has("deferred:" + path)) {
      require(cell->is_initialized(),
              "it has no value for '{}', whose shape was deferred; call initialize() first", path);
      seeds[cell] = checkpoint.take_integer("deferred:" + path);
      continue;
    }
    const Tensor value = checkpoint.take_weight("arg:" + path, *parameter);
    values.emplace_back(cell, Cell::storable(value));
    if (checkpoint.has("master:" + path)) {
      progress.master = checkpoint.take("master:" + path, {value.shape(), DType::float32});
      progress.master_version = cell->version() + 1;  // Once the value is stored.
    }
    if (!checkpoint.has("updates:" + path)) continue;
    progress.updates = checkpoint.take_integer("updates:" + path);
    for (int i = 0; i < impl_->optimizer.num_states(); ++i) {
      progress.states.push_back(
          checkpoint.take_state(fmt::format("state{}:{}", i, path), value.shape()));
    }
  }
  if (checkpoint.has(loader_place_name)) checkpoint.take(loader_place_name, {{4}, DType::int64});
  checkpoint.require_all_taken();

  CellSnapshot::store_together(std::move(values));
  for (const auto& [cell, seed] : seeds) cell->set_deferred_seed(seed);
  impl_->progress = std::move(all_progress);
  impl_->updates = updates;
  impl_->rate = rate;
  impl_->gradient_norm = {};
  random::set_state({static_cast<std::uint64_t>(position[0]),
                     static_cast<std::uint64_t>(position[1]), random::state().training_stream});
}

void Trainer::save_checkpoint(const std::filesystem::path& file) const {
  save_tensors(file, state());
}

void Trainer::load_checkpoint(const std::filesystem::path& file) {
  const NamedTensors arrays = load_tensors(file);
  with_context([&] { return file.string(); }, [&] { set_state(arrays); });
}

void Trainer::save_checkpoint(const std::filesystem::path& file,
                              const data::DataLoader& loader) const {
  NamedTensors arrays = state();
  const data::LoaderPlace place = loader.place();
  arrays.push_back(
      {loader_place_name, integers(place.epochs, place.batches, place.key, place.batching)});
  save_tensors(file, arrays);
}

void Trainer::load_checkpoint(const std::filesystem::path& file, data::DataLoader& loader) {
  const NamedTensors arrays = load_tensors(file);
  const auto restore = [&] {
    const data::LoaderPlace place = stored_place(arrays);
    loader.check_place(place);
    set_state(arrays);
    loader.set_place(place);
  };
  with_context([&] { return file.string(); }, restore);
}

}  // namespace parton
