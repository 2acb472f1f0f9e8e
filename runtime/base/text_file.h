// Reading files that people type and save, in whatever way their editor does.
#pragma once

#include <string>
#include <string_view>

#include "base/types.h"

namespace rtk {

/// UTF-8 with "\n" line ends, from UTF-8 or from UTF-16 with a byte-order mark, and with any system's line ends.
/// No-break spaces become spaces.
std::string normalise_text(std::string_view bytes);

}  // namespace rtk
