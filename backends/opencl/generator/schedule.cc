#include "generator/schedule.h"

#include <algorithm>
#include <functional>

#include "generator/kernels/elementwise.h"

namespace parton::opencl {
namespace {

std::vector<Expr> expressions_of(const Step& step) {
  std::vector<Expr> all = step.operands;
  for (const Store& store : step.epilogue) all.push_back(store.value);
  return all;
}

std::vector<const Term*> loads_of(const std::vector<Expr>& roots) {
  std::vector<const Term*> terms = terms_of(roots);
  std::erase_if(terms, [](const Term* term) { return term->kind != Term::Kind::load; });
  return terms;
}

}  // namespace

int Schedule::add_buffer(const Buffer& buffer) {
  buffers_.push_back(buffer);
  histories_.emplace_back();
  return static_cast<int>(buffers_.size()) - 1;
}

Expr Schedule::whole(int buffer) const {
  return load(buffer, buffers_[buffer].dtype, position(Layout::dense(buffers_[buffer].count)));
}

Expr Schedule::input(int slot, DType dtype, Index count) {
  return whole(add_buffer({dtype, count, Buffer::Home::input, slot}));
}

Expr Schedule::output(int slot, const Expr& x, Index count) {
  Expr result = stored(x, count);
  const Buffer& found = buffers_[result->buffer];
  if (found.home != Buffer::Home::scratch || found.count != count) result = copied(result, count);
  buffers_[result->buffer].home = Buffer::Home::output;
  buffers_[result->buffer].slot = slot;
  return result;
}

std::vector<Expr> Schedule::add(Step step, const std::vector<DType>& dtypes) {
  std::vector<Expr> results;
  for (const DType dtype : dtypes) {
    step.results.push_back(add_buffer({dtype, step.count}));
    results.push_back(whole(step.results.back()));
  }
  if (attributed_nodes_.insert(node_).second) step.nodes.push_back(node_);
  append(std::move(step));
  return results;
}

Expr Schedule::stored(const Expr& x, Index count) {
  if (is_dense_load(*x)) return x;
  Expr& known = stored_[{x, count}];
  if (!known) {
    const Expr tiled = with_tiled_transposition(x, count);
    known = is_dense_load(*tiled) ? tiled : copied(tiled, count);
  }
  return known;
}

Expr Schedule::stored_by_producer(const Expr& x, Index count) {
  const std::optional<Host> host = is_cheap(x) ? std::nullopt : host_for(x, count);
  return host && !steps_[host->step].results.empty() ? stored(x, count) : x;
}

Expr Schedule::copied(const Expr& x, Index count) {
  const int buffer = add_buffer({x->dtype, count});
  place({buffer, x}, count);
  return whole(buffer);
}

Expr Schedule::view(const Expr& x, const View& view) {
  const Expr result = viewed(x, view);
  return result ? result : viewed(stored(x, product_of(view.from)), view);
}

Expr Schedule::assembled(const std::vector<Piece>& pieces, Index count) {
  const int buffer = add_buffer({pieces[0].value->dtype, count});
  for (const auto& [value, layout] : pieces) {
    place({buffer, value, position(layout)}, layout.footprint());
  }
  return whole(buffer);
}

// A load across the rows of its buffer gets a step that turns tiles in local memory. The rest of
// `x` then becomes that step's epilogue.
Expr Schedule::with_tiled_transposition(const Expr& x, Index count) {
  return rewritten(x, [&](const Expr& term) -> Expr {
    std::optional<Step> step = transposition_step(term, count, target_);
    if (!step) return nullptr;
    const int buffer = add_buffer({term->dtype, count});
    step->results = {buffer};
    append(std::move(*step));
    return whole(buffer);
  });
}

void Schedule::place(Store store, Index count) {
  const std::optional<Host> host = host_for(store.value, count);
  const int step = !host                ? append(elementwise_step(count))
                   : host->is_too_early ? postpone(host->step)
                                        : host->step;
  steps_[step].epilogue.push_back(std::move(store));
  note_accesses(step);
}

// A step whose epilogue can take `x`: one that makes an operand of `x`, or the last step if that
// reads an operand too.
std::optional<Schedule::Host> Schedule::host_for(const Expr& x, Index count) const {
  const int last = static_cast<int>(steps_.size()) - 1;
  std::set<int, std::greater<>> candidates;
  int earliest = 0;
  for (const Term* term : loads_of({x})) {
    const auto [writer, reader] = histories_[term->buffer];
    earliest = std::max(earliest, writer);
    if (!is_dense_load(*term)) continue;
    if (writer != no_step) candidates.insert(writer);
    if (reader != no_step && reader == last && steps_[last].results.empty()) {
      candidates.insert(last);
    }
    // An update can take the memory of its input only after that input's other readers.
    if (buffers_[term->buffer].home == Buffer::Home::input) earliest = std::max(earliest, reader);
  }
  for (const int step : candidates) {
    if (can_join(step, x, count) && (step >= earliest || !is_read_later(step))) {
      return Host{step, step < earliest};
    }
  }
  return std::nullopt;
}

bool Schedule::can_join(int step, const Expr& x, Index count) const {
  const Step& host = steps_[step];
  if (host.count != count) return false;
  const std::vector<int> written = host.written();
  for (const Term* term : loads_of({x})) {
    if (std::ranges::count(written, term->buffer) == 0) continue;
    const auto fills_a_part = [&](const Store& store) {
      return store.buffer == term->buffer && store.place;
    };
    if (!is_dense_load(*term) || std::ranges::any_of(host.epilogue, fills_a_part)) return false;
  }
  std::vector<Expr> all = expressions_of(host);
  all.push_back(x);
  return cost_of(all) + 16 * std::ssize(written) <= target_.fusion_budget;
}

bool Schedule::is_read_later(int step) const {
  return std::ranges::any_of(steps_[step].written(),
                             [&](int buffer) { return histories_[buffer].last_reader > step; });
}

// Moves a step to the end, as a convolution must be for the scale of the BatchNorm after it. What
// stays in its place writes nothing, and gets no kernel.
int Schedule::postpone(int step) {
  return append(std::exchange(steps_[step], elementwise_step(0)));
}

int Schedule::append(Step step) {
  steps_.push_back(std::move(step));
  const int last = static_cast<int>(steps_.size()) - 1;
  note_accesses(last);
  return last;
}

void Schedule::note_accesses(int step) {
  const auto advance = [&](int& last) { last = std::max(last, step); };
  for (const int buffer : steps_[step].written()) advance(histories_[buffer].last_writer);
  for (const Term* term : terms_of(expressions_of(steps_[step]))) {
    if (term->kind == Term::Kind::load) advance(histories_[term->buffer].last_reader);
    for (const int node : term->nodes) {
      if (attributed_nodes_.insert(node).second) steps_[step].nodes.push_back(node);
    }
  }
}

}  // namespace parton::opencl
