// For the few default kernels that need the processor's widest vectors. The library is compiled for
// any processor of its architecture, so these are compiled once for each width. The compiler's
// builtins pick among them, since the core builds without Highway.
#pragma once

namespace parton::ops {

/// A vector for a kernel of `with_widest_vectors`. Never pass one by value: functions that are
/// compiled for different widths disagree on how to.
template <int Bytes>
struct FloatVector {
  using Type [[gnu::vector_size(Bytes)]] = float;
};

#ifdef __x86_64__
template <class Kernel>
[[gnu::target("avx512f,avx512vl,avx512bw,avx512dq,fma"), gnu::flatten]] void with_avx512(
    const Kernel& kernel) {
  kernel.template operator()<64>();
}

template <class Kernel>
[[gnu::target("avx2,fma"), gnu::flatten]] void with_avx2(const Kernel& kernel) {
  kernel.template operator()<32>();
}
#endif

/// Calls `kernel<bytes of a vector>()`. Only code that is inlined into it gets the wider
/// instructions, and Clang inlines a large function only if it is `always_inline`.
template <class Kernel>
void with_widest_vectors(const Kernel& kernel) {
#ifdef __x86_64__
  if (__builtin_cpu_supports("avx512vl") && __builtin_cpu_supports("avx512bw") &&
      __builtin_cpu_supports("avx512dq")) {
    return with_avx512(kernel);
  }
  if (__builtin_cpu_supports("avx2") && __builtin_cpu_supports("fma")) return with_avx2(kernel);
#endif
  kernel.template operator()<16>();
}

}  // namespace parton::ops
