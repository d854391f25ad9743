// The core's access to the private members of Backend and Partitioner.
#pragma once

#include <algorithm>
#include <memory>

#include <parton/backend.h>

namespace parton {

struct StageAccess {
  static int count(const Backend& backend) { return static_cast<int>(backend.stages_.size()); }
  /// False for a pass, and for a stage that the backend does not have.
  static bool is_partitioner(const Backend& backend, int stage) {
    return stage >= 0 && stage < count(backend) && backend.stages_[stage].partitioner;
  }

  static bool is_core_partitioner(const Backend& backend, int stage) {
    return is_partitioner(backend, stage) &&
           dynamic_cast<const CorePartitioner*>(new_partitioner(backend, stage).get()) != nullptr;
  }

  static bool has_passes_alone(const Backend& backend) {
    return count(backend) > 0 && std::ranges::all_of(backend.stages_, [](const auto& stage) {
             return stage.pass != nullptr;
           });
  }

  static std::unique_ptr<Partitioner> new_partitioner(const Backend& backend, int stage) {
    return backend.stages_.at(stage).partitioner();
  }
  static std::unique_ptr<GraphPass> new_pass(const Backend& backend, int stage) {
    return backend.stages_.at(stage).pass();
  }

  static void attach(Partitioner& partitioner, const StageContext& context) {
    partitioner.context_ = &context;
  }
};

}  // namespace parton
