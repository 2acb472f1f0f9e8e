// Runs clang in the process, from memory to memory.
#include <clang/CodeGen/CodeGenAction.h>
#include <clang/Frontend/CompilerInstance.h>
#include <clang/Frontend/CompilerInvocation.h>
#include <clang/Tooling/Tooling.h>
#include <llvm/Support/VirtualFileSystem.h>

#include "backends/cpu/plugin_parts.h"

namespace rtk::plugin {
namespace {

/// "file:line:column: error: message", which honours #line.
class Log final : public clang::DiagnosticConsumer {
 public:
  void HandleDiagnostic(clang::DiagnosticsEngine::Level level, const clang::Diagnostic& diagnostic) override {
    DiagnosticConsumer::HandleDiagnostic(level, diagnostic);
    if (diagnostic.hasSourceManager() && diagnostic.getLocation().isValid()) {
      const clang::PresumedLoc at = diagnostic.getSourceManager().getPresumedLoc(diagnostic.getLocation());
      stream_ << at.getFilename() << ':' << at.getLine() << ':' << at.getColumn() << ": ";
    }
    llvm::SmallString<256> message;
    diagnostic.FormatDiagnostic(message);
    stream_ << (level >= clang::DiagnosticsEngine::Error ? "error: " : "note: ") << message << '\n';
  }

  const std::string& text() const { return text_; }

 private:
  std::string text_;
  llvm::raw_string_ostream stream_{text_};
};

template <typename Emit>
class EmitToMemory final : public Emit {
 public:
  explicit EmitToMemory(llvm::SmallVectorImpl<char>& output) : output_(output) {}

 private:
  bool BeginInvocation(clang::CompilerInstance& compiler) override {
    compiler.setOutputStream(std::make_unique<llvm::raw_svector_ostream>(output_));
    compiler.setVerboseOutputStream(std::make_unique<llvm::raw_null_ostream>());
    return true;
  }

  llvm::SmallVectorImpl<char>& output_;
};

}  // namespace

bool compile(const LlvmPlugin::File* files, std::size_t file_count, const char* const* flags, bool assembly,
             LlvmPlugin::Sink result) {
  const auto memory = llvm::makeIntrusiveRefCnt<llvm::vfs::InMemoryFileSystem>();
  std::ignore = memory->setCurrentWorkingDirectory("/");
  for (const LlvmPlugin::File& file : llvm::ArrayRef(files, file_count))
    memory->addFile(file.path, 0, llvm::MemoryBuffer::getMemBufferCopy({file.text, file.size}));
  const auto manager = llvm::makeIntrusiveRefCnt<clang::FileManager>(clang::FileSystemOptions{}, memory);

  std::vector<std::string> command{"clang", "-cc1", "-I", "/"};
  for (; *flags != nullptr; ++flags) command.emplace_back(*flags);
  command.emplace_back(files->path);

  llvm::SmallString<0> output;
  std::unique_ptr<clang::FrontendAction> action;
  if (assembly) {
    action = std::make_unique<EmitToMemory<clang::EmitAssemblyAction>>(output);
  } else {
    action = std::make_unique<EmitToMemory<clang::EmitObjAction>>(output);
  }
  Log log;
  clang::tooling::ToolInvocation invocation(command, std::move(action), manager.get());
  invocation.setDiagnosticConsumer(&log);
  const bool compiled = invocation.run() && log.getNumErrors() == 0;
  const llvm::StringRef bytes = compiled ? output.str() : log.text();
  result.write(result.user, bytes.data(), bytes.size());
  return compiled;
}

}  // namespace rtk::plugin
