// What the plug-in's two files share.
#pragma once

#include "backends/cpu/plugin.h"

namespace rtk::plugin {

bool compile(const char* source, const char* const* flags, bool assembly, LlvmPlugin::Sink result);

}  // namespace rtk::plugin
