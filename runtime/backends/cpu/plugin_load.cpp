// Describes the host, and links object files into the process with ORC.
#include <cxxabi.h>
#include <llvm/Config/llvm-config.h>
#include <llvm/ExecutionEngine/Orc/LLJIT.h>
#include <llvm/Support/TargetSelect.h>
#include <llvm/TargetParser/Host.h>

#include <algorithm>
#include <mutex>

#include "backends/cpu/plugin_parts.h"

namespace rtk::plugin {
namespace {

std::string host_features() {
  std::vector<std::string> features;
  for (const auto& feature : llvm::sys::getHostCPUFeatures()) {
    features.push_back((feature.getValue() ? "+" : "-") + feature.getKey().str());
  }
  std::ranges::sort(features);
  return llvm::join(features, ",");
}

/// A kernel's local statics call these. The process's own symbols may not show them: Python loads us privately.
llvm::Error define_static_guards(llvm::orc::LLJIT& jit) {
  llvm::orc::SymbolMap symbols;
  const auto add = [&](const char* name, auto* function) {
    symbols[jit.mangleAndIntern(name)] = {llvm::orc::ExecutorAddr::fromPtr(function), llvm::JITSymbolFlags::Exported};
  };
  add("__cxa_guard_acquire", &abi::__cxa_guard_acquire);
  add("__cxa_guard_release", &abi::__cxa_guard_release);
  return jit.getProcessSymbolsJITDylib()->define(llvm::orc::absoluteSymbols(std::move(symbols)));
}

struct Host {
  Host() {
    llvm::InitializeNativeTarget();
    llvm::InitializeNativeTargetAsmPrinter();
    llvm::InitializeNativeTargetAsmParser();
  }

  llvm::Expected<llvm::orc::ExecutorAddr> link(llvm::StringRef object, llvm::StringRef symbol) {
    const std::scoped_lock lock(mutex);
    if (!jit) {
      auto made = llvm::orc::LLJITBuilder().create();
      if (!made) return made.takeError();
      jit = std::move(*made);
      if (auto error = define_static_guards(*jit)) return error;
      jit->getExecutionSession().setErrorReporter([this](llvm::Error error) { reported = toString(std::move(error)); });
    }
    // A library to each object, since two kernels may have the same name.
    auto library = jit->createJITDylib(std::to_string(libraries++));
    if (!library) return library.takeError();
    if (auto error = jit->addObjectFile(*library, llvm::MemoryBuffer::getMemBufferCopy(object))) return error;
    reported.clear();
    auto address = jit->lookup(*library, symbol);
    if (address) return address;
    return llvm::createStringError(toString(address.takeError()) + ". " + reported);
  }

  const std::string triple = llvm::sys::getProcessTriple();
  const std::string cpu = llvm::sys::getHostCPUName().str();
  const std::string features = host_features();

  std::mutex mutex;
  std::unique_ptr<llvm::orc::LLJIT> jit;
  std::string reported;
  int libraries = 0;
};

Host& host() {
  static auto* const instance = new Host;  // Never destroyed: kernels may run while the process exits.
  return *instance;
}

void* load(const char* object, std::size_t size, const char* symbol, LlvmPlugin::Sink failure) {
  auto address = host().link({object, size}, symbol);
  if (address) return address->toPtr<void*>();
  const std::string message = toString(address.takeError());
  failure.write(failure.user, message.data(), message.size());
  return nullptr;
}

}  // namespace

extern "C" __attribute__((visibility("default"))) const LlvmPlugin* rtk_llvm_plugin() {
  static const LlvmPlugin table{LlvmPlugin::current_interface,
                                "LLVM " LLVM_VERSION_STRING,
                                host().triple.c_str(),
                                host().cpu.c_str(),
                                host().features.c_str(),
                                compile,
                                load};
  return &table;
}

}  // namespace rtk::plugin
