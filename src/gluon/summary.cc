// Block::summary().
#include <algorithm>
#include <utility>

#include <parton/autograd.h>

#include "base/error.h"
#include "gluon/block_impl.h"

namespace parton {
namespace {

thread_local EagerCalls* observer = nullptr;

std::int64_t size_of(const Parameter& parameter) {
  return parameter.shape().is_known() ? parameter.shape().num_elements() : 0;
}

}  // namespace

EagerCalls::EagerCalls() : outer_(std::exchange(observer, this)) {}

EagerCalls::~EagerCalls() { observer = outer_; }

EagerCalls* EagerCalls::active() { return observer; }

void EagerCalls::note(const Block::Impl& block, const Tensors& outputs) {
  const CallFrame* const caller = CallFrame::current();
  const std::string path = caller == nullptr ? "" : block.path_from(&caller->root()).value_or("");
  std::vector<std::string> shapes;
  for (const Tensor& output : outputs) shapes.push_back(to_string(output.shape()));
  called_.insert(&block);
  rows.push_back(
      {path.empty() ? block.type_name() : fmt::format("{} ({})", path, block.type_name()),
       join(shapes), count_parameters(block)});
}

std::int64_t EagerCalls::count_parameters(const Block::Impl& block) const {
  std::int64_t count = 0;
  for (const auto& parameter : block.parameters) count += size_of(*parameter);
  for (const auto& child : block.children) {
    if (!called_.contains(&child->impl())) count += count_parameters(child->impl());
  }
  return count;
}

std::string Block::summary(const Tensors& inputs) {
  const autograd::Pause inference;
  EagerCalls calls;
  (*this)(inputs);
  std::size_t block_width = 5;
  std::size_t output_width = 6;
  for (const EagerCalls::Row& row : calls.rows) {
    block_width = std::max(block_width, row.block.size());
    output_width = std::max(output_width, row.outputs.size());
  }
  const auto line = [&](const std::string& block, const std::string& outputs,
                        const auto& parameters) {
    return fmt::format("{:<{}}  {:<{}}  {:>10}\n", block, block_width, outputs, output_width,
                       parameters);
  };
  std::string text = line("block", "output", "parameters");
  for (const EagerCalls::Row& row : calls.rows) {
    text += line(row.block, row.outputs, row.parameters);
  }
  std::int64_t total = 0;
  std::int64_t trained = 0;
  for (const auto& [path, parameter] : without_ties(collect_params())) {
    total += size_of(*parameter);
    trained += parameter->grad_req() == GradReq::null ? 0 : size_of(*parameter);
  }
  return text + fmt::format("{} parameters, of which {} are trained\n", total, trained);
}

}  // namespace parton
