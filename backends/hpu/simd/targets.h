// The instruction sets that routines are compiled for. It comes before Highway's headers.
#pragma once

// Register tiles are arrays of vectors, which those of scalable size cannot form.
#ifndef HWY_DISABLED_TARGETS
#define HWY_DISABLED_TARGETS (HWY_SVE | HWY_SVE2 | HWY_SVE_256 | HWY_SVE2_128 | HWY_RVV | HWY_SSSE3)
#endif
