// Which kernels a problem can ask for. A size that is left out stands for every size.
#pragma once

#include <vector>

#include "engine/engine.h"

namespace rtk {

/// One closed problem for each variant that `problem` can fall into. The problems are the smallest of those with the
/// sizes that the op names.
std::vector<Problem> examples_of(const Problem& problem, const Target& target);

/// Those variants and the general one, each with its default and its tuned configs, or with the problem's own config.
std::vector<Request> requests_of(const std::vector<Problem>& problems, const Target& target,
                                 const std::vector<TuningRecord>& tunings);

/// The sized variants for the sizes that the problems name, with the same configs. No call needs them.
std::vector<Request> sized_requests_of(const std::vector<Problem>& problems, const Target& target,
                                       const std::vector<TuningRecord>& tunings);

}  // namespace rtk
