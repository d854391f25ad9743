// The registers that say how a thread rounds, and what it does with subnormal numbers.
#pragma once

#include <cfenv>
#include <cstdint>

#ifdef __x86_64__
#include <xmmintrin.h>
#endif

namespace parton {

#if defined(__x86_64__)
inline constexpr std::uint64_t subnormal_flags = 0x8040;  // FTZ and DAZ, in MXCSR.
inline constexpr std::uint64_t raised_exception_flags = 0x3f;
inline std::uint64_t read_float_register() { return _mm_getcsr(); }
inline void write_float_register(std::uint64_t flags) { _mm_setcsr(static_cast<unsigned>(flags)); }
#elif defined(__aarch64__)
inline constexpr std::uint64_t subnormal_flags = 1 << 24;  // FZ, in FPCR.
inline constexpr std::uint64_t raised_exception_flags = 0;
inline std::uint64_t read_float_register() {
  std::uint64_t flags;
  asm volatile("mrs %0, fpcr" : "=r"(flags));
  return flags;
}
inline void write_float_register(std::uint64_t flags) { asm volatile("msr fpcr, %0" ::"r"(flags)); }
#else
inline constexpr std::uint64_t subnormal_flags = 0;
inline constexpr std::uint64_t raised_exception_flags = 0;
inline std::uint64_t read_float_register() { return 0; }
inline void write_float_register(std::uint64_t /*flags*/) {}
#endif

/// A thread's rounding mode and treatment of subnormals. Workers take the caller's, so that all
/// threads compute the same bits.
class FloatMode {
 public:
  static FloatMode current() {
    FloatMode mode;
    mode.controls_ = static_cast<std::uint32_t>(read_float_register() & ~raised_exception_flags);
    mode.rounding_ = std::fegetround();  // On x86 this reads another register, that of long double.
    return mode;
  }

  void install() const {
    if (*this == current()) return;
    std::fesetround(rounding_);
    write_float_register(controls_);
  }

  bool operator==(const FloatMode&) const = default;

 private:
  std::uint32_t controls_ = 0;
  int rounding_ = 0;
};

}  // namespace parton
