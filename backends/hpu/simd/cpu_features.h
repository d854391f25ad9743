// What hpu asks of the processor beyond Highway's targets. Highway 1.0 reports VNNI only together
// with Ice Lake's other extensions, and knows none of the rest.
#pragma once

#if defined(__x86_64__)
#include <cpuid.h>
#elif defined(__aarch64__)
#include <sys/auxv.h>
#endif

namespace parton::hpu {

struct CpuFeatures {
  bool avx512_vnni = false;
  bool avx512_bf16 = false;
  bool avx_vnni = false;
  bool neon_sdot = false;
  bool is_zen4 = false;
  bool is_zen5_or_later = false;
};

/// Detected once, since a virtual machine traps each `cpuid`.
inline const CpuFeatures& cpu_features() {
  static const CpuFeatures features = [] {
    CpuFeatures found;
#if defined(__x86_64__)
    found.avx512_vnni = __builtin_cpu_supports("avx512vnni") != 0;
    found.avx512_bf16 = __builtin_cpu_supports("avx512bf16") != 0;
    // Clang 14's __builtin_cpu_supports has no name for AVX-VNNI.
    unsigned eax = 0, ebx = 0, ecx = 0, edx = 0;
    __get_cpuid_count(7, 1, &eax, &ebx, &ecx, &edx);
    found.avx_vnni = (eax & bit_AVXVNNI) != 0;
    // Nor has __builtin_cpu_is one for these two, in GCC 12 either.
    if (__builtin_cpu_is("amd") && __builtin_cpu_supports("avx512f")) {
      found.is_zen5_or_later = __builtin_cpu_supports("avx512vp2intersect") != 0;
      found.is_zen4 = !found.is_zen5_or_later;
    }
#elif defined(__aarch64__)
    found.neon_sdot = (getauxval(AT_HWCAP) & HWCAP_ASIMDDP) != 0;
#endif
    return found;
  }();
  return features;
}

}  // namespace parton::hpu
