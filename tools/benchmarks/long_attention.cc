// The memory of causal attention over 32,000 tokens, with the heads of SmolLM2-135M.
#include <chrono>
#include <cstdio>
#include <string>
#include <sys/resource.h>

#include <parton/parton.h>

namespace {

using namespace parton;

struct CausalAttention : HybridBlock {
  Tensors forward_many(const Tensors& inputs) override {
    return {
        attention(inputs[0], inputs[1], inputs[2], {.heads = 9, .kv_heads = 3, .causal = true})};
  }
};

template <class Work>
void report(const char* name, const Work& work) {
  const auto start = std::chrono::steady_clock::now();
  work();
  const std::chrono::duration<double> time = std::chrono::steady_clock::now() - start;
  rusage usage{};
  getrusage(RUSAGE_SELF, &usage);
  std::printf("%s: %.1f s, and the process has peaked at %.0f MB\n", name, time.count(),
              static_cast<double>(usage.ru_maxrss) * 1024 / 1e6);
}

}  // namespace

/// The argument is a backend. Without one, the default kernels run.
int main(int argc, char** argv) try {
  constexpr std::int64_t tokens = 32000;
  Tensors inputs{random::normal({1, tokens, 576}), random::normal({1, tokens, 192}),
                 random::normal({1, tokens, 192})};
  CausalAttention net;
  if (argc > 1) net.hybridize({.backend = argv[1]}, {{"strict", true}});
  report("forward", [&] { net(inputs); });
  for (Tensor& input : inputs) input.attach_grad();
  report("forward and backward", [&] {
    const autograd::Record recording;
    net(inputs)[0].backward();
  });
} catch (const std::exception& error) {
  std::fprintf(stderr, "%s\n", error.what());
  return 1;
}
