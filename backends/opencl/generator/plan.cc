#include "generator/plan.h"

#include <algorithm>

#include <parton/memory.h>

#include "generator/import.h"

namespace parton::opencl {
namespace {

KernelInfo description_of(const Step& step, const Kernel& kernel,
                          const std::vector<Buffer>& buffers) {
  KernelInfo info{step.algorithm, step.nodes};
  if (!step.results.empty() && !step.epilogue.empty()) info.algorithm += " + elementwise";
  std::ranges::sort(info.nodes);
  for (const Kernel::Access& access : kernel.accesses) {
    const Buffer& buffer = buffers[access.buffer];
    const Index count = access.is_written ? step.count : buffer.count;
    info.bytes += static_cast<double>(count * size_of(buffer.dtype));
  }
  return info;
}

// The buffers that a step reads, starting with those nearest to the root of `store`. In an
// optimizer's update the nearest is the tensor that is updated, and the executor takes the first
// input that is offered for an output.
std::vector<int> nearest_first(const Store& store, const Kernel& kernel) {
  std::vector<int> buffers;
  const auto add = [&](int buffer) {
    if (std::ranges::count(buffers, buffer) == 0) buffers.push_back(buffer);
  };
  for (const Term* term : terms_of({store.value})) {
    if (term->kind == Term::Kind::load) add(term->buffer);
  }
  for (const Kernel::Access& access : kernel.accesses) add(access.buffer);
  return buffers;
}

// An output may replace an input in the last kernel that reads it, if that goes by element.
void offer_reuses(const Step& step, const Kernel& kernel, const std::vector<bool>& read_later,
                  int inputs, Plan& plan) {
  for (const Store& store : step.epilogue) {
    const Buffer& to = plan.buffers[store.buffer];
    if (to.home != Buffer::Home::output || store.place) continue;
    for (const int read : nearest_first(store, kernel)) {
      const Buffer& from = plan.buffers[read];
      if (from.home == Buffer::Home::input && from.slot < inputs && !read_later[read] &&
          from.dtype == to.dtype && from.count == to.count &&
          std::ranges::find(kernel.accesses, read, &Kernel::Access::buffer)->is_elementwise) {
        plan.reuses.push_back({to.slot, from.slot});
      }
    }
  }
}

// From the last step to the first, so that each knows which buffers a later one reads.
void write_kernels(const Schedule& schedule, int inputs, Plan& plan) {
  std::vector<bool> needed;
  needed.reserve(plan.buffers.size());
  for (const Buffer& buffer : plan.buffers) needed.push_back(buffer.home == Buffer::Home::output);
  for (auto step = schedule.steps().rbegin(); step != schedule.steps().rend(); ++step) {
    if (std::ranges::none_of(step->written(), [&](int buffer) { return needed[buffer]; })) continue;
    Kernel kernel = Source::of(*step, plan.buffers, needed, schedule.target());
    offer_reuses(*step, kernel, needed, inputs, plan);
    for (const Kernel::Access& access : kernel.accesses) needed[access.buffer] = true;
    plan.descriptions.push_back(description_of(*step, kernel, plan.buffers));
    plan.kernels.push_back(std::move(kernel));
  }
  std::ranges::reverse(plan.kernels);
  std::ranges::reverse(plan.descriptions);
}

void lay_out_scratch(Plan& plan) {
  std::vector<BufferLifetime> lifetimes(plan.buffers.size());
  for (int kernel = 0; kernel < std::ssize(plan.kernels); ++kernel) {
    for (const Kernel::Access& access : plan.kernels[kernel].accesses) {
      const Buffer& buffer = plan.buffers[access.buffer];
      if (buffer.home != Buffer::Home::scratch) continue;
      BufferLifetime& lifetime = lifetimes[access.buffer];
      if (lifetime.bytes == 0) lifetime = {buffer.count * size_of(buffer.dtype), kernel};
      lifetime.last = kernel;
    }
  }
  const ArenaLayout arena = plan_arena(lifetimes);
  plan.scratch_bytes = arena.bytes;
  for (std::size_t i = 0; i < lifetimes.size(); ++i) {
    Buffer& buffer = plan.buffers[i];
    if (lifetimes[i].bytes > 0) buffer.offset = arena.offsets[i] / size_of(buffer.dtype);
  }
}

}  // namespace

Plan make_plan(const CompileRequest& request, const Target& target) {
  Schedule schedule(target);
  Plan plan{.tables = import_graph(request, schedule)};
  plan.buffers = schedule.buffers();
  write_kernels(schedule, static_cast<int>(request.inputs.size()), plan);
  lay_out_scratch(plan);
  return plan;
}

}  // namespace parton::opencl
