#include "kernels/siblings.h"

#include <algorithm>
#include <cmath>
#include <iterator>
#include <set>

#include <parton/threads.h>

#include "kernels/direct.h"

namespace parton::hpu {
namespace {

// How far a product may move forward. Its result takes memory all the way.
constexpr std::size_t farthest_sibling = 8;

// It runs the tasks of all its products in one parallel loop.
class Siblings final : public Kernel {
 public:
  Siblings(const Program& program, std::vector<std::unique_ptr<Kernel>> kernels) {
    double work = 0;
    products_.reserve(kernels.size());
    for (std::unique_ptr<Kernel>& kernel : kernels)
      work += products_.emplace_back(static_cast<Direct*>(kernel.release()))->cost().work;
    threads_ = program.threads_for(work);
    for (const std::unique_ptr<Direct>& product : products_) {
      const double share = threads_ * product->cost().work / work;
      product->plan_tasks(std::max(static_cast<int>(std::ceil(share)), std::min(threads_, 2)));
      count_ += product->task_count();
    }
  }

  std::vector<View> views() const override {
    std::vector<View> all;
    for (const std::unique_ptr<Direct>& product : products_)
      std::ranges::copy(product->views(), std::back_inserter(all));
    return all;
  }

  std::string describe() const override {
    std::string text;
    for (const std::unique_ptr<Direct>& product : products_)
      text += (text.empty() ? "" : ", beside ") + product->describe();
    return text;
  }

  void run(const Frame& frame) const override {
    parallel_for(count_, threads_, [&](Index task, int /*worker*/) {
      auto product = products_.begin();
      for (; task >= (*product)->task_count(); ++product) task -= (*product)->task_count();
      (*product)->run_task(frame, task);
    });
  }

 private:
  std::vector<std::unique_ptr<Direct>> products_;
  int threads_ = 1;
  Index count_ = 0;
};

const Direct* as_product(const Program::Call& call) {
  return dynamic_cast<const Direct*>(call.kernel.get());
}

// Whether the product may move ahead of the kernels that use the `touched` buffers: besides its
// pixels, it reads nothing that they may have written.
bool can_pass(const Program& program, const Direct& product, const std::set<int>& touched) {
  return std::ranges::none_of(product.views(), [&](const View& view) {
    return view && view != product.pixels && view != product.result.rows &&
           program.is_written(view) && touched.contains(view.buffer);
  });
}

}  // namespace

void merge_siblings(Program& program) {
  std::vector<Program::Call>& calls = program.calls();
  for (std::size_t first = 0; first < calls.size(); ++first) {
    const Direct* const eldest = as_product(calls[first]);
    if (eldest == nullptr) continue;
    std::vector<std::unique_ptr<Kernel>> kernels;
    std::set<int> touched{eldest->result.rows.buffer};
    for (std::size_t i = first + 1; i < std::min(calls.size(), first + farthest_sibling); ++i) {
      if (calls[i].kernel == nullptr) continue;
      const Direct* const product = as_product(calls[i]);
      const bool joins = product != nullptr && product->pixels == eldest->pixels &&
                         can_pass(program, *product, touched);
      for (const View& view : calls[i].kernel->views()) touched.insert(view.buffer);
      if (!joins) continue;
      kernels.push_back(std::move(calls[i].kernel));
      std::ranges::copy(calls[i].nodes, std::back_inserter(calls[first].nodes));
    }
    if (kernels.empty()) continue;
    kernels.insert(kernels.begin(), std::move(calls[first].kernel));
    calls[first].kernel = std::make_unique<Siblings>(program, std::move(kernels));
  }
  std::erase_if(calls, [](const Program::Call& call) { return call.kernel == nullptr; });
}

}  // namespace parton::hpu
