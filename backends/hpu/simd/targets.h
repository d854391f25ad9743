// The instruction sets that routines are compiled for. It comes before Highway's headers.
#pragma once

// Highway's emulated vectors give 0 for x / 0, so the portable target is always the scalar one.
#define HWY_BROKEN_EMU128 1

// Only those that choose_isa() knows, whichever others a newer Highway has. Scalable vectors are
// not among them, since they cannot form the arrays that register tiles are.
#ifndef HWY_DISABLED_TARGETS
#define HWY_DISABLED_TARGETS (~(HWY_AVX3 | HWY_AVX2 | HWY_SSE4 | HWY_NEON | HWY_SCALAR))
#endif
