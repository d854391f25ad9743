// A trainer's state as named arrays, and as a file of them.
#include <parton/random.h>

#include "base/error.h"
#include "gluon/block_impl.h"
#include "gluon/trainer_impl.h"
#include "graph/shape_rule.h"

namespace parton {
namespace {

constexpr std::int64_t checkpoint_version = 1;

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

}  // namespace

NamedTensors Trainer::state() const {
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
    for (std::size_t i = 0; i < progress.states.size(); ++i) {
      arrays.push_back({fmt::format("state{}:{}", i, path), progress.states[i]});
    }
  }
  return arrays;
}

void Trainer::set_state(const NamedTensors& arrays) {
  Checkpoint checkpoint(arrays);
  const std::int64_t version = checkpoint.take_integer("trainer:version");
  require(version == checkpoint_version,
          "it has checkpoint version {}, but this Parton reads version {}", version,
          +checkpoint_version);
  const std::int64_t updates =
      checkpoint.take_integer("trainer:updates:" + impl_->optimizer.name());
  const auto rate = checkpoint.take("trainer:rate", {{1}, DType::float64}).item<double>();
  const auto position =
      checkpoint.take("trainer:random", {{2}, DType::int64}).to_vector<std::int64_t>();
  std::map<Cell*, Tensor> values;
  std::map<Cell*, std::uint64_t> seeds;
  std::map<std::string, Impl::Progress> all_progress;
  for (const auto& [path, parameter] : parameters()) {
    Cell* const cell = parameter->impl().cell.get();
    Impl::Progress& progress = all_progress[path] = {.passes_seen = cell->gradient()->passes()};
    if (checkpoint.has("deferred:" + path)) {
      require(cell->is_initialized(),
              "it has no value for '{}', whose shape was deferred; call initialize() first", path);
      seeds[cell] = checkpoint.take_integer("deferred:" + path);
      continue;
    }
    const Tensor value = values[cell] =
        Cell::storable(checkpoint.take("arg:" + path, cell->spec()));
    if (!checkpoint.has("updates:" + path)) continue;
    progress.updates = checkpoint.take_integer("updates:" + path);
    for (int i = 0; i < impl_->optimizer.num_states(); ++i) {
      progress.states.push_back(checkpoint.take(fmt::format("state{}:{}", i, path), value.spec()));
    }
  }
  checkpoint.require_all_taken();

  for (const auto& [cell, value] : values) cell->store_as_it_is(value);
  for (const auto& [cell, seed] : seeds) cell->set_deferred_seed(seed);
  impl_->progress = std::move(all_progress);
  impl_->updates = updates;
  impl_->rate = rate;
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

}  // namespace parton
