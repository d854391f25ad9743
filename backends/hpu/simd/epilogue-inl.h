// Applying an epilogue.
namespace parton::hpu::HWY_NAMESPACE {

/// The part that is cheap enough to apply in registers.
template <class D, class V>
HWY_INLINE V finished(D d, V sum, const Epilogue& epilogue, Index row, Index column) {
  if (epilogue.bias != nullptr) sum = hn::Add(sum, hn::LoadU(d, epilogue.bias + column));
  if (epilogue.residual != nullptr) {
    sum = hn::Add(sum, hn::LoadU(d, epilogue.residual + row * epilogue.residual_stride + column));
  }
  sum = clamped(sum, hn::Set(d, epilogue.low), hn::Set(d, epilogue.high));
  return epilogue.slopes == nullptr ? sum : leaky(d, sum, hn::LoadU(d, epilogue.slopes + column));
}

/// The rest, on results that were just stored and are still in cache.
HWY_INLINE void activate(const Epilogue& epilogue, float* results, Index stride, Index rows,
                         Index columns) {
  if (epilogue.activation == Function::identity) return;
  for (Index row = 0; row < rows; ++row, results += stride) {
    apply(epilogue.activation, results, nullptr, nullptr, results, columns);
  }
}

}  // namespace parton::hpu::HWY_NAMESPACE
