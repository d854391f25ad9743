#include "dist/buckets.h"

#include <algorithm>

#include "dist/job.h"

namespace parton::dist {
namespace {

std::span<const std::byte> bytes_of(const Tensor& tensor) {
  return {static_cast<const std::byte*>(tensor.data()), tensor.spec().num_bytes()};
}

// An undefined tensor is zero. Tensors never change, so the same memory means the same values.
bool is_known_equal(const Tensor& a, const Tensor& b) {
  if (a.defined() && b.defined()) return a.data() == b.data();
  const Tensor& other = a.defined() ? a : b;
  return !other.defined() ||
         std::ranges::all_of(bytes_of(other), [](std::byte byte) { return byte == std::byte(); });
}

DType wire_type(DType dtype, const TrainerOptions& options) {
  return options.bf16 ? DType::bfloat16 : dtype == DType::float64 ? dtype : DType::float32;
}

}  // namespace

Buckets::Buckets(const ParameterDict& parameters, const TrainerOptions& options, int channel)
    : channel_(channel) {
  // A backward pass tends to reach the last parameters first.
  for (std::size_t index = parameters.size(); index-- > 0;) {
    const Parameter& parameter = *parameters.begin()[static_cast<std::ptrdiff_t>(index)].second;
    if (!parameter.has_data() || parameter.grad_req() == GradReq::null) continue;
    const DType dtype = wire_type(parameter.dtype(), options);
    if (buckets_.empty() || buckets_.back().transfer->dtype != dtype ||
        buckets_.back().transfer->own.size() >= options.bucket_bytes) {
      buckets_.push_back({std::make_shared<Transfer>(Transfer{dtype})});
    }
    std::vector<std::byte>& buffer = buckets_.back().transfer->own;
    buckets_.back().members.push_back(
        {index, {parameter.shape(), parameter.dtype()}, buffer.size()});
    buffer.resize(buffer.size() + TensorSpec{parameter.shape(), dtype}.num_bytes());
  }
  for (Bucket& bucket : buckets_) {
    std::vector<ParameterDict::Entry> entries;
    for (const Member& member : bucket.members) {
      entries.push_back(parameters.begin()[static_cast<std::ptrdiff_t>(member.parameter)]);
    }
    hooks_.push_back(ParameterDict(std::move(entries))
                         .register_gradient_hook([this, &bucket](const Tensors& gradients) {
                           note_pass(bucket, gradients);
                         }));
  }
}

Buckets::~Buckets() {
  for (const HookHandle& hook : hooks_) hook.detach();
}

void Buckets::note_pass(Bucket& bucket, const Tensors& gradients) {
  ++bucket.passes;
  for (std::size_t i = 0; i < gradients.size(); ++i) {
    Member& member = bucket.members[i];
    if (gradients[i].defined() && gradients[i].spec() == member.spec) member.latest = gradients[i];
  }
  while (started_ < buckets_.size() &&
         buckets_[started_].passes >= buckets_[started_].passes_expected) {
    start(buckets_[started_]);
    ++started_;
  }
}

void Buckets::start(Bucket& bucket) const {
  Transfer& transfer = *bucket.transfer;
  Tensors wire;  // All before any is read, so that a lazy device converts them in one graph.
  for (Member& member : bucket.members) {
    member.sent = member.latest;
    wire.push_back(member.sent.defined() ? as_dtype(member.sent, transfer.dtype) : Tensor());
  }
  for (std::size_t i = 0; i < wire.size(); ++i) {
    const Member& member = bucket.members[i];
    std::byte* const place = transfer.own.data() + member.offset;
    if (wire[i].defined()) {
      // GCC 12's ranges::copy goes byte by byte here.
      const std::span<const std::byte> bytes = bytes_of(wire[i]);
      std::copy_n(bytes.data(), bytes.size(), place);
    } else {
      std::fill_n(place, TensorSpec{member.spec.shape, transfer.dtype}.num_bytes(), std::byte());
    }
  }
  current_transport()->start_sum(channel_, bucket.transfer);
}

void Buckets::start_the_rest() {
  for (; started_ < buckets_.size(); ++started_) start(buckets_[started_]);
}

void Buckets::abandon() {
  start_the_rest();
  for (const Bucket& bucket : buckets_) current_transport()->wait(*bucket.transfer);
}

Tensors Buckets::sum(const Tensors& gradients, StepReport& report) {
  report.buckets = static_cast<int>(buckets_.size());
  report.started_in_backward = static_cast<int>(started_);
  for (Bucket& bucket : buckets_) {
    for (Member& member : bucket.members) member.latest = gradients[member.parameter];
  }
  start_the_rest();

  // Whether each parameter has a gradient, and then whether each bucket is out of date.
  std::vector<std::int32_t> flags;
  for (const Tensor& gradient : gradients) flags.push_back(gradient.defined());
  for (const Bucket& bucket : buckets_) {
    flags.push_back(std::ranges::any_of(bucket.members, [](const Member& member) {
      return !is_known_equal(member.sent, member.latest);
    }));
  }
  flags = reduce_values(flags, Reduction::max);
  for (std::size_t i = 0; i < buckets_.size(); ++i) {
    report.bytes += buckets_[i].transfer->own.size();
    if (flags[gradients.size() + i] == 0) continue;
    current_transport()->wait(*buckets_[i].transfer);
    start(buckets_[i]);
    report.bytes += buckets_[i].transfer->own.size();
    ++report.repeated;
  }

  Tensors sums(gradients.size());
  for (Bucket& bucket : buckets_) {
    const Transfer& transfer = *bucket.transfer;
    current_transport()->wait(transfer);
    for (Member& member : bucket.members) {
      if (member.latest.defined()) member.device = member.latest.device();
      member.latest = member.sent = {};
      if (flags[member.parameter] == 0) continue;
      const TensorSpec wire{member.spec.shape, transfer.dtype};
      const Tensor sum = Tensor::create(wire, [&](void* elements) {
        std::copy_n(transfer.sums.data() + member.offset, wire.num_bytes(),
                    static_cast<std::byte*>(elements));
      });
      sums[member.parameter] =
          as_dtype(member.device ? sum.to(*member.device) : sum, widened(member.spec.dtype));
    }
    if (const int passes = std::exchange(bucket.passes, 0)) bucket.passes_expected = passes;
  }
  started_ = 0;
  return sums;
}

}  // namespace parton::dist
