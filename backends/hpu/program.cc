#include "program.h"

#include <algorithm>
#include <cstring>
#include <unordered_set>

#include <fmt/format.h>

#include <parton/memory.h>

#include "prepared.h"

namespace parton::hpu {
namespace {

class LatePacking final : public Kernel {
 public:
  LatePacking(Packing packing, const View& target)
      : packing_(std::move(packing)), target_(target) {}

  std::vector<View> views() const override {
    std::vector<View> all = packing_.sources;
    all.push_back(target_);
    return all;
  }
  std::string describe() const override { return "packing of weights"; }
  void run(const Frame& frame) const override { packing_.fill(frame, frame[target_]); }

 private:
  Packing packing_;
  View target_;
};

// The bytes that a view touches, counting a broadcast element once.
double distinct_bytes(const View& view) {
  double bytes = view.buffer >= 0 ? static_cast<double>(size_of(view.dtype)) : 0;
  for (int axis = 0; axis < view.shape.rank(); ++axis) {
    if (view.strides[axis] != 0) bytes *= static_cast<double>(view.shape[axis]);
  }
  return bytes;
}

}  // namespace

// Each added thread saves less time than the one before, and costs the same to hand work to.
int Program::threads_for(double work) const {
  int threads = 1;
  const auto time_on = [&](int count) { return work / count + handover_work(count); };
  while (threads < num_threads_ && time_on(threads + 1) < time_on(threads)) ++threads;
  return threads;
}

View Program::add_buffer(Buffer::Kind kind, std::size_t index, const TensorSpec& spec,
                         const Layout& layout) {
  buffers_.push_back({kind, static_cast<int>(index), spec.num_bytes()});
  return dense_view(static_cast<int>(buffers_.size()) - 1, spec, layout);
}

View Program::add_input(int index, const TensorSpec& spec, bool is_weight) {
  return add_buffer(is_weight ? Buffer::Kind::weight : Buffer::Kind::input, index, spec,
                    row_major(spec.shape.rank()));
}

View Program::add_output(int index, const TensorSpec& spec) {
  return add_buffer(Buffer::Kind::output, index, spec, row_major(spec.shape.rank()));
}

View Program::add_temporary(const TensorSpec& spec, const Layout& layout) {
  return add_buffer(Buffer::Kind::temporary, 0, spec, layout);
}

View Program::add_literal(const TensorSpec& spec, const void* elements) {
  std::vector<std::int64_t>& words =
      literals_.emplace_back(spec.num_bytes() / sizeof(std::int64_t) + 1);
  if (spec.num_bytes() > 0) std::memcpy(words.data(), elements, spec.num_bytes());
  return add_buffer(Buffer::Kind::literal, literals_.size() - 1, spec,
                    row_major(spec.shape.rank()));
}

View Program::add_folded(const TensorSpec& spec, Fold fold) {
  folds_.push_back(std::move(fold));
  return add_buffer(Buffer::Kind::folded, folds_.size() - 1, spec, row_major(spec.shape.rank()));
}

bool Program::is_known_ahead(const View& view) const {
  const Buffer::Kind kind = buffers_[view.buffer].kind;
  return kind == Buffer::Kind::weight || kind == Buffer::Kind::literal ||
         kind == Buffer::Kind::folded;
}

bool Program::is_written(const View& view) const {
  const Buffer::Kind kind = buffers_[view.buffer].kind;
  return kind == Buffer::Kind::temporary || kind == Buffer::Kind::output;
}

int Program::threads_to_pack(const View& source) const {
  return threads_for(4 * static_cast<double>(source.shape.num_elements()));
}

View Program::add_packed(Packing packing) {
  std::string key = packing.key;
  for (const View& source : packing.sources) {
    key += fmt::format("\n{} {} {} {}", source.buffer, source.offset, to_string(source.shape),
                       to_string(source.strides));
  }
  View& packed = packed_views_[key];
  if (packed) return packed;
  if (std::ranges::all_of(packing.sources,
                          [&](const View& view) { return is_known_ahead(view); })) {
    const Index size = packings_.emplace_back(std::move(packing)).size;
    return packed = add_buffer(Buffer::Kind::packed, packings_.size() - 1, {{size}}, row_major(1));
  }
  packed = add_temporary(packing.size);
  add_kernel(std::make_unique<LatePacking>(std::move(packing), packed), {});
  return packed;
}

bool Program::is_whole(const View& view, Buffer::Kind kind) const {
  return view.buffer >= 0 && buffers_[view.buffer].kind == kind &&
         buffers_[view.buffer].bytes == TensorSpec{view.shape, view.dtype}.num_bytes() &&
         is_dense(view, layout_of(view));
}

bool Program::is_whole_temporary(const View& view) const {
  return is_whole(view, Buffer::Kind::temporary) && is_dense(view, row_major(view.shape.rank()));
}

bool Program::try_make_output(const View& view, int index) {
  if (!is_whole_temporary(view)) return false;
  buffers_[view.buffer].kind = Buffer::Kind::output;
  buffers_[view.buffer].index = index;
  return true;
}

void Program::add_kernel(std::unique_ptr<Kernel> kernel, std::vector<int> nodes) {
  calls_.push_back({std::move(kernel), std::move(nodes)});
}

void Program::finish() {
  packed_views_.clear();
  for (int call = 0; call < std::ssize(calls_); ++call) {
    for (const View& view : calls_[call].kernel->views()) {
      if (view.buffer < 0) continue;
      Buffer& buffer = buffers_[view.buffer];
      if (buffer.first_call < 0) buffer.first_call = call;
      buffer.last_call = call;
    }
  }
  std::vector<BufferLifetime> lifetimes;
  for (const Buffer& buffer : buffers_) {
    const bool stays = buffer.kind == Buffer::Kind::literal ||
                       buffer.kind == Buffer::Kind::folded || buffer.kind == Buffer::Kind::packed;
    if (buffer.first_call >= 0 && !stays)
      bound_buffers_.push_back(static_cast<int>(lifetimes.size()));
    const bool is_in_scratch = buffer.kind == Buffer::Kind::temporary && buffer.first_call >= 0;
    lifetimes.push_back({is_in_scratch ? buffer.bytes : 0, buffer.first_call, buffer.last_call});
  }
  const ArenaLayout layout = plan_arena(lifetimes);
  for (std::size_t i = 0; i < buffers_.size(); ++i) buffers_[i].offset = layout.offsets[i];
  address_table_offset_ = layout.bytes;
  scratch_bytes_ = layout.bytes + buffers_.size() * sizeof(float*);
}

std::unique_ptr<Executable> Program::prepare(const Tensors& weights) const {
  return std::make_unique<Prepared>(*this, weights);
}

// Only the last kernels may overwrite an input: those after which nothing can fail.
std::vector<Reuse> Program::reusable_inputs() const {
  std::vector<Reuse> reuses;
  std::unordered_set<int> taken;
  for (auto call = static_cast<int>(calls_.size());
       call-- > 0 && calls_[call].kernel->never_fails();) {
    const Kernel& kernel = *calls_[call].kernel;
    for (const View& written : kernel.views()) {
      if (!is_whole(written, Buffer::Kind::output) || buffers_[written.buffer].first_call != call)
        continue;
      for (const View& read : kernel.overwritable_by(written)) {
        const bool is_input =
            is_whole(read, Buffer::Kind::input) || is_whole(read, Buffer::Kind::weight);
        if (!is_input || buffers_[read.buffer].last_call != call) continue;
        const Reuse reuse{buffers_[written.buffer].index, buffers_[read.buffer].index};
        if (!taken.insert(reuse.input).second) continue;
        reuses.push_back(reuse);
        break;
      }
    }
  }
  return reuses;
}

std::vector<KernelInfo> Program::kernels() const {
  std::vector<KernelInfo> all;
  for (const auto& [kernel, nodes] : calls_) {
    all.push_back({kernel->describe(), nodes});
    for (const View& view : kernel->views()) all.back().bytes += distinct_bytes(view);
  }
  if (all.empty()) all.push_back({"nothing"});
  return all;
}

}  // namespace parton::hpu
