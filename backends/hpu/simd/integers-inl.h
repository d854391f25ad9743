// Elementwise functions of int64. They are plain loops, which the compiler vectorizes where the
// target has the instructions.
namespace parton::hpu::HWY_NAMESPACE {

HWY_INLINE Index split_mix(std::uint64_t key, std::uint64_t index) {
  key += (index + 1) * 0x9E3779B97F4A7C15;
  key = (key ^ (key >> 30)) * 0xBF58476D1CE4E5B9;
  key = (key ^ (key >> 27)) * 0x94D049BB133111EB;
  return static_cast<Index>((key ^ (key >> 31)) >> 11);
}

template <class Out, class Combine>
HWY_INLINE void combine_integers(const void* a, const void* b, void* out, Index count,
                                 const Combine& combine) {
  const auto* const x = static_cast<const Index*>(a);
  const auto* const y = static_cast<const Index*>(b);
  for (Index i = 0; i < count; ++i) static_cast<Out*>(out)[i] = combine(x[i], y[i]);
}

inline void apply_to_integers(Function function, const void* a, const void* b, const void* c,
                              void* out, Index count) {
#define PARTON_COMBINE(Out, result)                                  \
  return combine_integers<Out>(a, b, out, count,                     \
                               [](Index p, [[maybe_unused]] Index q) \
                                   PARTON_INLINE_LAMBDA { return result; })
  switch (function) {
    case Function::add: PARTON_COMBINE(Index, p + q);
    case Function::subtract: PARTON_COMBINE(Index, p - q);
    case Function::multiply: PARTON_COMBINE(Index, p * q);
    // The least integer over -1 would trap.
    case Function::divide: PARTON_COMBINE(Index, q == 0 ? 0 : q == -1 ? -p : p / q);
    case Function::remainder: PARTON_COMBINE(Index, q == 0 || q == -1 ? 0 : p % q);
    case Function::maximum: PARTON_COMBINE(Index, p < q ? q : p);
    case Function::minimum: PARTON_COMBINE(Index, p < q ? p : q);
    case Function::bitwise_and: PARTON_COMBINE(Index, p & q);
    case Function::bitwise_or: PARTON_COMBINE(Index, p | q);
    case Function::bitwise_xor: PARTON_COMBINE(Index, p ^ q);
    case Function::random_bits: PARTON_COMBINE(Index, split_mix(p, q));
    case Function::less: PARTON_COMBINE(float, p < q ? 1.0F : 0.0F);
    case Function::less_equal: PARTON_COMBINE(float, p <= q ? 1.0F : 0.0F);
    case Function::equal: PARTON_COMBINE(float, p == q ? 1.0F : 0.0F);
    case Function::not_equal: PARTON_COMBINE(float, p != q ? 1.0F : 0.0F);
    case Function::negate: PARTON_COMBINE(Index, -p);
    case Function::abs: PARTON_COMBINE(Index, p < 0 ? -p : p);
    case Function::select:
      for (Index i = 0; i < count; ++i) {
        const void* const chosen = static_cast<const float*>(a)[i] != 0 ? b : c;
        static_cast<Index*>(out)[i] = static_cast<const Index*>(chosen)[i];
      }
      return;
    default: throw std::logic_error("hpu has no such function of integers");
  }
#undef PARTON_COMBINE
}

}  // namespace parton::hpu::HWY_NAMESPACE
