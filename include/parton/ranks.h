// How operators such as SyncBatchNorm reach the other processes of a job. dist::Session sets this
// up, so only a transport of your own needs it.
#pragma once

#include <parton/tensor.h>

namespace parton {

/// Returns the sum of every rank's `own`. All ranks call it in the same order.
using RankSum = Tensor (*)(const Tensor& own);

/// Installs the function. Null, the default, means that this process is the only rank.
PARTON_API void set_rank_sum(RankSum sum);

}  // namespace parton
