// What the plug-in's two files share.
#pragma once

#include "backends/cpu/plugin.h"

namespace rtk::plugin {

bool compile(const LlvmPlugin::File* files, std::size_t file_count, const char* const* flags, bool assembly,
             LlvmPlugin::Sink result);

}  // namespace rtk::plugin
