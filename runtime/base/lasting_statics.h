// Keeps exit() from destroying the static objects that a loaded library has yet to make.
#pragma once

#include <initializer_list>
#include <string_view>

namespace rtk {

/// A function's static object hands its destructor to __cxa_atexit when it is first used, and exit() runs the newest
/// first. So no handler that was registered earlier can hold exit() up in time. For each loaded library whose file name
/// begins with one of `prefixes`, this binds __cxa_atexit to a function that does nothing.
void make_new_statics_last(std::initializer_list<std::string_view> prefixes);

}  // namespace rtk
