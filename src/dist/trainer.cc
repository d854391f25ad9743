#include <algorithm>
#include <optional>

#include <parton/autograd.h>
#include <parton/random.h>

#include "base/error.h"
#include "dist/buckets.h"
#include "dist/job.h"
#include "dist/models.h"
#include "dist/statistics.h"

namespace parton::dist {

// What is set up for one form of the model, and again when that changes.
struct Trainer::Replica {
  void plan(const ParameterDict& parameters, bool are_equal) {
    if (buckets) buckets->abandon();
    buckets.reset();
    forms = forms_of(parameters);
    buckets.emplace(parameters, options, channel);
    statistics.emplace(parameters, are_equal);
  }

  TrainerOptions options;
  int channel = 0;
  ParameterDict deferred{};
  std::vector<Form> forms{};
  std::optional<Buckets> buckets{};
  std::optional<Statistics> statistics{};
  StepReport last_step{};
};

Trainer::Trainer(ParameterDict params, std::string_view optimizer, const Options& settings,
                 const TrainerOptions& options)
    : parton::Trainer(std::move(params), optimizer, settings),
      replica_(std::make_unique<Replica>()) {
  Options shared = settings;
  shared.erase("learning_rate");  // It is broadcast.
  agree(fmt::format("making a trainer for {} with {{{}}}, bucket_bytes={} and bf16={}", optimizer,
                    to_string(shared), options.bucket_bytes, options.bf16));
  replica_->options = options;
  if (Transport* const transport = others()) replica_->channel = transport->open_channel();
  broadcast();
}

Trainer::Trainer(Trainer&&) noexcept = default;
Trainer& Trainer::operator=(Trainer&&) noexcept = default;
Trainer::~Trainer() = default;

void Trainer::broadcast() {
  agree("in Trainer::broadcast");
  if (size() == 1) return;
  const ParameterDict all = parameters();
  require_one_model(all);
  NamedTensors arrays;
  on_first_rank([&] { arrays = state(); });
  arrays = broadcast_arrays(std::move(arrays));
  const random::State own = random::state();
  if (rank() > 0) set_state(arrays);
  random::set_state(own);

  std::vector<ParameterDict::Entry> deferred;
  for (const ParameterDict::Entry& entry : all) {
    if (!broadcast_value(entry.second->has_data())) deferred.push_back(entry);
  }
  replica_->deferred = share_settled(ParameterDict(std::move(deferred)));
  replica_->plan(all, /*are_equal=*/true);
}

void Trainer::step(std::int64_t batch_size) {
  require(batch_size >= 0, "step: the batch size is {}, but must be 0 or more", batch_size);
  const autograd::Pause unrecorded;
  Replica& replica = *replica_;
  const ParameterDict all = parameters();
  Tensors gradients = batch_size > 0 ? new_gradients() : Tensors(all.size());
  StepReport report{.samples = batch_size};
  if (size() > 1) {
    agree(fmt::format("in step {} at learning rate {}", num_updates() + 1, learning_rate()));
    const std::vector<std::int64_t> totals =
        reduce_values(std::vector<std::int64_t>{batch_size, forms_of(all) != replica.forms});
    report.samples = totals[0];
    if (totals[1] > 0) {
      require_one_model(all);
      replica.deferred = share_settled(replica.deferred);
      replica.plan(all, /*are_equal=*/false);
    }
    gradients = replica.buckets->sum(gradients, report);
    if (report.samples > 0) {
      report.bytes += replica.statistics->average(static_cast<double>(batch_size) /
                                                  static_cast<double>(report.samples));
    }
  }
  update(gradients, report.samples);
  replica.last_step = report;
}

StepReport Trainer::last_step() const { return replica_->last_step; }

void Trainer::save_checkpoint(const std::filesystem::path& file) const {
  if (rank() == 0) parton::Trainer::save_checkpoint(file);
}

void Trainer::load_checkpoint(const std::filesystem::path& file) {
  agree("loading a checkpoint");
  on_first_rank([&] { parton::Trainer::load_checkpoint(file); });
  share_checkpoint();
}

void Trainer::save_checkpoint(const std::filesystem::path& file,
                              const data::DataLoader& loader) const {
  if (rank() == 0) parton::Trainer::save_checkpoint(file, loader);
}

void Trainer::load_checkpoint(const std::filesystem::path& file, data::DataLoader& loader) {
  agree(fmt::format("loading a checkpoint for a loader of {} batches", loader.size()));
  on_first_rank([&] { parton::Trainer::load_checkpoint(file, loader); });
  share_checkpoint();
  const data::LoaderPlace own = loader.place();
  const data::LoaderPlace first = broadcast_value(own);
  loader.set_place({first.epochs, first.batches, first.key, own.batching});
}

void Trainer::share_checkpoint() {
  broadcast();
  random::State state = random::state();
  state.drawn = broadcast_value(state.drawn);
  random::set_state(state);
}

}  // namespace parton::dist
