#include "kernels/attention.h"

#include <parton/threads.h>

#include "kernels/attention_panel.h"

namespace parton::hpu {
namespace {

class AttentionKernel : public Kernel {
 public:
  AttentionKernel(Program& program, const AttentionProblem& problem, std::vector<View> results,
                  Index scratch_floats)
      : p(problem),
        results(std::move(results)),
        threads_(program.threads_for(problem.multiply_adds())),
        scratch_floats_(round_up(scratch_floats, 16)),
        scratch_(program.add_temporary(threads_ * scratch_floats_)) {}

  std::vector<View> views() const override {
    std::vector<View> all = p.views_and(results);
    all.push_back(scratch_);
    return all;
  }

 protected:
  // Calls `work(keys, part, scratch)` for each of `parts` of each group of each sequence.
  template <class Work>
  void for_groups(const Frame& frame, Index parts, const Work& work) const {
    parallel_for(p.batch() * p.groups() * parts, threads_, [&](Index task, int worker) {
      work(KeyGroup(p, frame, task / parts / p.groups(), task / parts % p.groups()), task % parts,
           frame[scratch_] + worker * scratch_floats_);
    });
  }
  Index panels() const { return ceil_div(AttentionPanel::count_columns(p), p.isa.panel_width); }

  AttentionProblem p;
  std::vector<View> results;

 private:
  int threads_;
  Index scratch_floats_;
  View scratch_;
};

class AttentionByPanels final : public AttentionKernel {
 public:
  using AttentionKernel::AttentionKernel;

  std::string describe() const override { return "fused attention"; }

  // The last queries see the most keys, so they go first, and the threads end together.
  void run(const Frame& frame) const override {
    for_groups(frame, panels(), [&](const KeyGroup& keys, Index part, float* scratch) {
      AttentionPanel(keys, (panels() - 1 - part) * p.isa.panel_width, scratch).forward(results[0]);
    });
  }
};

// For decoding, where the queries would fill few of a vector's lanes.
class AttentionByQueries final : public AttentionKernel {
 public:
  using AttentionKernel::AttentionKernel;

  std::string describe() const override { return "fused attention, query by query"; }

  static constexpr Index most_sharers = 8;

  void run(const Frame& frame) const override {
    for_groups(frame, p.length(), [&](const KeyGroup& keys, Index query, float* scratch) {
      attend(keys, query, scratch);
    });
  }

 private:
  using Block = KeyGroup::Block;

  // The heads that share keys go together, so that their arithmetic hides the time to load the
  // keys.
  void attend(const KeyGroup& keys, Index query, float* scores) const {
    const Index sharers = p.sharers();
    const Index first_head = keys.group * sharers;
    const Index begin = keys.first_seen_by(query);
    const Index count = keys.end_seen_by(query) - begin;
    std::array<const float*, most_sharers> queries;
    for (Index i = 0; i < sharers; ++i)
      queries[i] = keys.token_of(p.queries, first_head + i, query);
    keys.for_blocks(begin, begin + count, [&](Block block) {
      p.isa.dot_rows(keys.keys(block), std::span(queries).first(sharers),
                     scores + (block.first - begin), count);
    });
    for (Index i = 0; i < sharers; ++i) {
      weigh(keys, first_head + i, query, {begin, count, false}, scores + i * count);
      std::fill_n(keys.token_of(results[0], first_head + i, query), results[0].shape[3], 0.0F);
    }
    keys.for_blocks(begin, begin + count, [&](Block block) {
      for (Index i = 0; i < sharers; ++i) {
        p.isa.mix_rows(keys.values(block), scores + i * count + (block.first - begin),
                       keys.token_of(results[0], first_head + i, query));
      }
    });
  }

  void weigh(const KeyGroup& keys, Index head, Index query, Block seen, float* scores) const {
    for (float& score : std::span(scores, seen.count)) score *= p.rules.scale;
    if (p.mask) {
      keys.for_line<bool>(p.mask, head, query, seen, [&](Index key, bool is_allowed) {
        if (!is_allowed) scores[key] = p.rules.fill;
      });
    }
    if (p.bias) {
      keys.for_line<float>(p.bias, head, query, seen,
                           [&](Index key, float bias) { scores[key] += bias; });
    }
    p.isa.softmax(scores, 1, scores, seen.count);
  }
};

// One task has all the queries of a group, since each adds to the same gradients.
class AttentionGradient final : public AttentionKernel {
 public:
  using AttentionKernel::AttentionKernel;

  std::string describe() const override { return "fused attention gradient"; }

  void run(const Frame& frame) const override {
    const std::array<View, 3> gradients{results[0], results[1], results[2]};
    for_groups(frame, 1, [&](const KeyGroup& keys, Index /*part*/, float* scratch) {
      for (const View& sums : std::span(gradients).subspan(1)) {
        for (Index token = 0; token < sums.shape[2]; ++token) {
          std::fill_n(keys.token_of(sums, keys.group, token), sums.shape[3], 0.0F);
        }
      }
      for (Index panel = 0; panel < panels(); ++panel) {
        AttentionPanel(keys, panel * p.isa.panel_width, scratch).backward(results[3], gradients);
      }
    });
  }
};

}  // namespace

void add_attention(Program& program, const AttentionRules& rules, const AttentionViews& views,
                   const View& result) {
  const AttentionProblem problem(program.isa(), rules, views);
  const Index few = std::min(program.isa().lanes / 2, AttentionByQueries::most_sharers);
  if (AttentionPanel::count_columns(problem) <= few && !views.random_key) {
    return program.add_kernel(std::make_unique<AttentionByQueries>(
        program, problem, std::vector{result}, problem.sharers() * problem.most_keys(0)));
  }
  program.add_kernel(std::make_unique<AttentionByPanels>(
      program, problem, std::vector{result}, AttentionPanel::scratch_floats(problem, false)));
}

void add_attention_gradient(Program& program, const AttentionRules& rules,
                            const AttentionViews& views, const View& result_gradient,
                            const std::array<View, 3>& gradients) {
  const AttentionProblem problem(program.isa(), rules, views);
  program.add_kernel(std::make_unique<AttentionGradient>(
      program, problem, std::vector{gradients[0], gradients[1], gradients[2], result_gradient},
      AttentionPanel::scratch_floats(problem, true)));
}

}  // namespace parton::hpu
