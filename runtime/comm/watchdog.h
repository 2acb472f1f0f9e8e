// A thread for what no call of the library is there to do. It runs only while some rank uses NCCL or is in a graph.
//
// It ends a call of NCCL's that has timed out or been aborted. It logs a rank's failure, of which a server that only
// replays graphs would not hear. And it frees a destroyed communicator's resources once the last graph has let go.
#pragma once

#include "comm/resources.h"

namespace rtk {

/// Does nothing if they are watched already.
void watch(const std::shared_ptr<Resources>& resources);

/// For the communicator to ask of its own pointer. The only other owner is the watchdog.
inline bool is_in_a_graph(const std::shared_ptr<Resources>& resources) { return resources.use_count() > 2; }

/// Frees them now, unless a graph holds them.
void release(std::shared_ptr<Resources> resources);

}  // namespace rtk
