#include "dist/job.h"

#include <algorithm>
#include <numeric>

#include "base/error.h"

namespace parton::dist {
namespace {

// Each rank's text.
std::vector<std::string> gather_texts(const std::string& own) {
  Transport* const transport = others();
  if (transport == nullptr) return {own};
  const std::vector<std::int64_t> lengths = gather_values<std::int64_t>(std::ssize(own));
  std::string joined(std::reduce(lengths.begin(), lengths.end()), '\0');
  transport->allgather(own.data(), joined.data(), lengths, 1);
  std::vector<std::string> texts;
  std::size_t start = 0;
  for (const std::int64_t length : lengths) {
    texts.push_back(joined.substr(std::exchange(start, start + length), length));
  }
  return texts;
}

}  // namespace

void agree(const std::string& activity) {
  const auto hash = static_cast<std::int64_t>(std::hash<std::string>()(activity));
  const std::vector<std::int64_t> most = reduce_values(std::vector{hash, ~hash}, Reduction::max);
  if (most[0] == ~most[1]) return;
  const std::vector<std::string> all = gather_texts(activity);
  const auto other =
      std::ranges::find_if(all, [&](const std::string& text) { return text != all[0]; });
  if (other == all.end()) return;  // Only their hash functions differ.
  fail("the ranks have parted ways: rank 0 is {}, but rank {} is {}", all[0], other - all.begin(),
       *other);
}

void share_problem(const std::string& own) {
  for (const std::string& problem : gather_texts(own)) {
    if (!problem.empty()) throw Error(problem);
  }
}

void on_first_rank(FunctionRef<void()> work) {
  std::string problem;
  try {
    if (rank() == 0) work();
  } catch (const std::exception& error) {
    problem = fmt::format("{}{}", size() > 1 ? "on rank 0: " : "", error.what());
  }
  share_problem(problem);
}

std::string broadcast_text(std::string text) {
  text.resize(broadcast_value(text.size()));
  if (Transport* const transport = others())
    transport->broadcast(text.data(), std::ssize(text), 1, 0);
  return text;
}

Tensor broadcast_tensor(const Tensor& x, int root) {
  const bool is_root = rank() == root;
  const std::optional<TensorSpec> spec =
      broadcast_value(is_root && x.defined() ? std::optional(x.spec()) : std::nullopt, root);
  require(spec.has_value(), "broadcast: the tensor of rank {} is undefined", root);
  const auto exchange = [&](void* elements) {
    if (Transport* const transport = others()) {
      transport->broadcast(elements, spec->shape.num_elements(), size_of(spec->dtype), root);
    }
  };
  if (!is_root) return Tensor::create(*spec, exchange);
  exchange(const_cast<void*>(x.data()));  // The root's elements are only read.
  return x.detach();
}

}  // namespace parton::dist
