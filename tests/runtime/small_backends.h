// Backends for the tests of the runtime.
#pragma once

#include <parton/lowering.h>

#include "support/support.h"

namespace parton::test {

/// Takes the core operators, and whatever `also` names.
class TakesCore : public CorePartitioner {
 public:
  TakesCore(CompileHook hook, std::set<std::string> also)
      : hook_(std::move(hook)), also_(std::move(also)) {}

  Verdict takes(const Node& node, const Options& /*options*/) const override {
    return is_core_operator(node.op()) || also_.contains(node.op());
  }
  std::unique_ptr<Recipe> compile(const CompileRequest& request) const override {
    return hook_(request);
  }

 private:
  CompileHook hook_;
  std::set<std::string> also_;
};

inline std::string core_backend(const CompileHook& compile,
                                const std::set<std::string>& also = {}) {
  return new_backend().add_partitioner<TakesCore>(compile, also).name();
}

/// How many operators fell back to the default kernels while `work` ran.
inline std::int64_t fallbacks_in(const std::function<void()>& work) {
  const std::int64_t before = metrics().cpu_fallbacks;
  work();
  return metrics().cpu_fallbacks - before;
}

inline void check_all_close(const Tensors& actual, const Tensors& expected) {
  REQUIRE(actual.size() == expected.size());
  for (std::size_t i = 0; i < actual.size(); ++i) {
    CAPTURE(i);
    CHECK_CLOSE(actual[i], expected[i]);
  }
}

}  // namespace parton::test
