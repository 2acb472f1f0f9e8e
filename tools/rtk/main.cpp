// rtk: reads the command line, and turns errors into exit statuses.
#include <rt/rtkernels.h>

#include <CLI/CLI.hpp>
#include <algorithm>
#include <cstdio>
#include <cstdlib>
#include <map>

#include "commands.h"

namespace {

using cli::Arguments;

class CommandLine {
 public:
  CommandLine() {
    app_.set_version_flag("--version", rt::version());
    app_.add_flag("--json", arguments_.json, "Print JSON");
    app_.add_option("--device", arguments_.device, "cpu, cuda:N or hip:N; by default the best one present");
    app_.fallthrough();
    app_.require_subcommand(0, 1);

    add("info", cli::info, "Backends, devices, why one is missing, and the cache folder");
    take_problem(add("run", cli::run, "Run a problem on random data, check it against the reference, and time it"));
    CLI::App& explain =
        add("explain", cli::explain, "A problem's config and its origin, source, assembly and registers");
    take_problem(explain);
    explain.add_option("--target", arguments_.targets, "An architecture, instead of the device's")
        ->expected(1)
        ->allow_extra_args(false);
    explain.add_flag("--brief", arguments_.brief, "Leave out the source and the assembly");

    CLI::App& bench = add("bench", cli::bench, "Time problems against a copy; by default every op's samples");
    take_manifest(bench);
    take_tokens(bench);
    take_manifest(add("warm", cli::warm, "Fill the cache for this device"))->required();
    CLI::App& tune = add("tune", cli::tune, "Search for each problem's fastest config, and record it");
    take_manifest(tune)->required();
    tune.add_option("--seconds", arguments_.seconds, "The budget for each line")->check(CLI::PositiveNumber);
    take_tokens(tune);

    CLI::App& precompile = add("precompile", cli::precompile, "Write a bundle; this needs no GPU");
    take_manifest(precompile)->required();
    take_targets(precompile)->required();
    precompile.add_option("--out", arguments_.out, "The bundle's folder")->required();

    CLI::App& bundle = add("bundle", cli::bundle, "List a bundle, or verify that it is sound and serves a manifest");
    bundle.add_option("action", arguments_.action, "list or verify")
        ->required()
        ->check(CLI::IsMember({"list", "verify"}));
    bundle.add_option("folder", arguments_.out, "The bundle's folder")->required();
    bundle.add_option("manifest,--manifest", arguments_.manifest, "Instead of the bundle's own");
    take_targets(bundle);

    add("cache", cli::cache, "Look after the disk cache")
        .add_option("action", arguments_.action, "list, verify, prune or clear")
        ->required();
  }

  int run(int argc, char** argv) {
    try {
      app_.parse(argc, argv);
    } catch (const CLI::ParseError& error) {
      if (error.get_exit_code() == 0) return app_.exit(error);
      throw rt::Error(rt::ErrorKind::invalid_argument, std::string(error.what()) + "; see rtk --help");
    }
    if (app_.get_subcommands().empty())
      throw rt::Error(rt::ErrorKind::invalid_argument, "no command is given; see rtk --help");
    for (const std::string& word : problem_words_) arguments_.problem += word + ' ';
    if (!arguments_.device.empty()) rt::Device::parse(arguments_.device);
    return commands_.at(app_.get_subcommands().front())(arguments_);
  }

 private:
  using Command = int (*)(const Arguments&);

  CLI::App& add(const std::string& name, Command command, const std::string& description) {
    CLI::App* const subcommand = app_.add_subcommand(name, description + ".");
    subcommand->footer("Every command also takes --json and --device.");
    commands_[subcommand] = command;
    return *subcommand;
  }

  void take_problem(CLI::App& command) {
    command.add_option("problem", problem_words_, "Such as: transpose_copy dtype=bf16 m=50304 n=768")->required();
    command.add_option("--config", arguments_.config, "Such as \"block_m=64 num_warps=8\"");
  }

  CLI::Option* take_manifest(CLI::App& command) {
    return command.add_option("manifest", arguments_.manifest, "A file with one problem a line");
  }

  CLI::Option* take_targets(CLI::App& command) {
    return command
        .add_option("--target", arguments_.targets, "An architecture such as sm_90a or gfx942; repeat for more")
        ->allow_extra_args(false);
  }

  void take_tokens(CLI::App& command) {
    command.add_option("--tokens", arguments_.tokens, "Such as 1,64,4096, for lines that leave their token count open")
        ->delimiter(',')
        ->allow_extra_args(false)
        ->check(CLI::PositiveNumber);
  }

  CLI::App app_{"Runs, explains, warms up and tunes the kernels of librtkernels.", "rtk"};
  Arguments arguments_;
  std::vector<std::string> problem_words_;
  std::map<const CLI::App*, Command> commands_;
};

/// Bad input is one line, even where it quotes an argument that has several. A compiler's log keeps its lines.
int complain(std::string message, int status) {
  if (status == cli::exit_bad_input) std::ranges::replace(message, '\n', ' ');
  std::fprintf(stderr, "rtk: %s\n", message.c_str());
  return status;
}

}  // namespace

int main(int argc, char** argv) {
  // Ranks that are streams of one GPU must not share a hardware queue, or one waits behind another that polls.
  setenv("CUDA_DEVICE_MAX_CONNECTIONS", "32", 0);
  setenv("GPU_MAX_HW_QUEUES", "16", 0);
  try {
    const int status = CommandLine().run(argc, argv);
    if (std::fflush(stdout) != 0 || std::ferror(stdout) != 0) throw std::runtime_error("cannot write the output");
    return status;
  } catch (const rt::Error& error) {
    const bool bad_input = error.kind() == rt::ErrorKind::invalid_argument || error.kind() == rt::ErrorKind::io;
    return complain(error.what(), bad_input ? cli::exit_bad_input : cli::exit_failed);
  } catch (const std::exception& error) {
    return complain(error.what(), cli::exit_failed);
  }
}
