// A folder of the user's own inside one that others may write, such as a volume of mode 0777 or 2775.
#pragma once

#include <string>

namespace rtk {

/// Creates `<parent>/user-<ID>` if need be, and checks that it is a folder, not a link, and closed to other users.
///
/// They can still rename it and put another in its place. So the result is a path through an open descriptor,
/// `/proc/self/fd/<N>`, which leads to the folder that was checked for as long as the process lives.
std::string open_private_folder(const std::string& parent);

}  // namespace rtk
