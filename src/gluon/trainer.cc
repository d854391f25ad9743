#include <map>

#include <parton/io.h>
#include <parton/ops.h>
#include <parton/trainer.h>

#include "base/error.h"
#include "gluon/block_impl.h"
#include "gluon/optimizer.h"
#include "graph/shape_rule.h"
#include "tensor/random_keys.h"
#include "tensor/tensor_impl.h"
#include "tensor/trace.h"

namespace parton {
namespace {

constexpr std::int64_t checkpoint_version = 1;

Tensor integers(const std::vector<std::int64_t>& values) {
  return Tensor::from(values, {std::ssize(values)});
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

  void require_all_taken() const {
    if (!arrays_.empty()) {
      fail("it is no checkpoint of this trainer: it also holds '{}'", arrays_.begin()->first);
    }
  }

 private:
  TensorMap arrays_;
};

}  // namespace

struct Trainer::Impl {
  struct Progress {
    Tensors states{};
    std::int64_t updates = 0;
    std::uint64_t passes_seen = 0;
  };

  ParameterDict parameters;
  Optimizer optimizer;
  double rate;
  Schedule schedule{};
  std::int64_t updates = 0;
  std::map<std::string, Progress> progress{};
};

Trainer::Trainer(ParameterDict params, std::string_view optimizer, const Options& settings) {
  const Optimizer checked(optimizer, settings);
  impl_ = std::make_unique<Impl>(Impl{std::move(params), checked, checked.initial_rate()});
}

Trainer::Trainer(Trainer&&) noexcept = default;
Trainer& Trainer::operator=(Trainer&&) noexcept = default;
Trainer::~Trainer() = default;

void Trainer::step(std::int64_t batch_size) {
  require(batch_size >= 1, "step: the batch size is {}, but must be at least 1", batch_size);
  require(Trace::current() == nullptr, "a hybridized forward cannot call step()");
  const RecordingSwitch unrecorded(false);
  const double rate = learning_rate();
  struct Change {
    Cell& cell;
    Impl::Progress& progress;
    Tensors values;
  };
  std::vector<Change> changes;
  for (const auto& [path, parameter] : without_ties(impl_->parameters)) {
    Cell& cell = *parameter->impl().cell;
    Impl::Progress& progress = impl_->progress[path];
    if (parameter->grad_req() == GradReq::null ||
        cell.gradient()->passes() == progress.passes_seen) {
      continue;
    }
    const Tensor weight = cell.load();
    Tensors states = progress.states;
    for (Tensor& state : states) state = converted(state, weight.dtype());  // After a cast.
    if (std::ssize(states) < impl_->optimizer.num_states()) {
      states.resize(impl_->optimizer.num_states(), zeros_like(weight));
    }
    changes.push_back(
        {cell, progress,
         impl_->optimizer.update(weight, parameter->grad(), states,
                                 {rate * parameter->lr_mult(), parameter->wd_mult(),
                                  1 / static_cast<double>(batch_size), progress.updates + 1})});
  }
  require(!changes.empty(),
          "step: no parameter has a new gradient; call backward() on a recorded loss first");
  for (Change& change : changes) {
    change.cell.store(change.values[0]);
    change.progress = {{change.values.begin() + 1, change.values.end()},
                       change.progress.updates + 1,
                       change.cell.gradient()->passes()};
  }
  ++impl_->updates;
}

double Trainer::learning_rate() const {
  return impl_->rate * (impl_->schedule ? impl_->schedule(impl_->updates + 1) : 1);
}

void Trainer::set_learning_rate(double rate) {
  require(rate >= 0, "set_learning_rate: got {}, expected 0 or more", rate);
  impl_->rate = rate;
}

void Trainer::set_schedule(Schedule schedule) { impl_->schedule = std::move(schedule); }

std::int64_t Trainer::num_updates() const { return impl_->updates; }

void Trainer::save_checkpoint(const std::filesystem::path& file) const {
  const RandomPosition random = random_position();
  NamedTensors arrays{{"trainer:version", integers({checkpoint_version})},
                      {"trainer:updates:" + impl_->optimizer.name(), integers({impl_->updates})},
                      {"trainer:rate", Tensor::from(std::vector{impl_->rate}, {1})},
                      {"trainer:random", integers({static_cast<std::int64_t>(random.seed),
                                                   static_cast<std::int64_t>(random.drawn)})}};
  for (const auto& [path, parameter] : without_ties(impl_->parameters)) {
    arrays.push_back({"arg:" + path, parameter->impl().cell->load()});
    const Impl::Progress& progress = impl_->progress[path];
    if (progress.updates > 0) arrays.push_back({"updates:" + path, integers({progress.updates})});
    for (std::size_t i = 0; i < progress.states.size(); ++i) {
      arrays.push_back({fmt::format("state{}:{}", i, path), progress.states[i]});
    }
  }
  save_tensors(file, arrays);
}

void Trainer::load_checkpoint(const std::filesystem::path& file) {
  Checkpoint checkpoint(load_tensors(file));
  with_context(
      [&] { return file.string(); },
      [&] {
        const TensorSpec one_integer{{1}, DType::int64};
        const auto version = checkpoint.take("trainer:version", one_integer).item<std::int64_t>();
        require(version == checkpoint_version,
                "it has checkpoint version {}, but this Parton reads version {}", version,
                +checkpoint_version);
        const auto updates =
            checkpoint.take("trainer:updates:" + impl_->optimizer.name(), one_integer)
                .item<std::int64_t>();
        const auto rate = checkpoint.take("trainer:rate", {{1}, DType::float64}).item<double>();
        const auto random =
            checkpoint.take("trainer:random", {{2}, DType::int64}).to_vector<std::int64_t>();
        std::map<Cell*, Tensor> values;
        std::map<std::string, Impl::Progress> all_progress;
        for (const auto& [path, parameter] : without_ties(impl_->parameters)) {
          Cell* const cell = parameter->impl().cell.get();
          const Tensor& value = values[cell] = checkpoint.take("arg:" + path, cell->spec());
          Impl::Progress& progress =
              all_progress[path] = {.passes_seen = cell->gradient()->passes()};
          if (!checkpoint.has("updates:" + path)) continue;
          progress.updates = checkpoint.take("updates:" + path, one_integer).item<std::int64_t>();
          for (int i = 0; i < impl_->optimizer.num_states(); ++i) {
            progress.states.push_back(
                checkpoint.take(fmt::format("state{}:{}", i, path), value.spec()));
          }
        }
        checkpoint.require_all_taken();

        for (const auto& [cell, value] : values) cell->store(value);
        impl_->progress = std::move(all_progress);
        impl_->updates = updates;
        impl_->rate = rate;
        set_random_position(
            {static_cast<std::uint64_t>(random[0]), static_cast<std::uint64_t>(random[1])});
      });
}

}  // namespace parton
