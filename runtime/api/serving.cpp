// The entry points for problems, manifests and a server's life cycle.
#include <set>

#include "api/process.h"
#include "api/status.h"
#include "api/structs.h"
#include "base/files.h"
#include "core/manifest.h"
#include "engine/warm_up.h"

namespace rtk {
namespace {

template <typename Line>
std::string to_lines(const std::vector<Line>& all) {
  std::string lines;
  for (const Line& line : all) lines += cat(line, '\n');
  return lines;
}

std::string to_sorted_lines(const std::vector<Problem>& problems) {
  std::set<std::string> lines;
  for (const Problem& problem : problems) lines.insert(cat(problem, '\n'));
  return join(lines, "");
}

Progress relay(const rt_warm_up_options* options) {
  const rt_warm_up_options c = read_struct(options, "options");
  return read_progress(c.progress, c.user);
}

void give_result(rt_warm_up_result* result, const WarmUpCounts& counts) {
  rt_warm_up_result c{0, counts.kernels, counts.compiled, {}};
  const std::string problem = cache_problem();
  std::size_t length = std::min(problem.size(), sizeof(c.cache_problem) - 1);
  while (length > 0 && (problem[length] & 0xc0) == 0x80) --length;  // A cut must not split a UTF-8 character.
  problem.copy(static_cast<char*>(c.cache_problem), length);
  write_struct(result, c, "result");
}

}  // namespace
}  // namespace rtk

using namespace rtk;

rt_status rt_problem_parse(const char* text, const char* config, char** canonical) {
  return guarded([&] {
    Problem problem = read_problem(text);
    if (config != nullptr) {
      problem.config = parse_config(config, problem.config);
      problem.op->check(problem);
    }
    give_text(canonical, cat(problem));
  });
}

rt_status rt_read_manifest(const char* path, const rt_manifest_options* options, char** problems) {
  return guarded([&] {
    const std::string bytes = read_file(non_null(path, "path"), max_manifest_bytes);
    const auto c = read_struct(options, "options");
    std::vector<std::string> unregistered;
    give_text(problems, to_lines(parse_manifest(bytes, path, engine().ops(), c.sized != 0,
                                                c.unregistered != nullptr ? &unregistered : nullptr)));
    if (c.unregistered != nullptr) give_text(c.unregistered, to_lines(unregistered));
  });
}

rt_status rt_write_manifest(const char* path, const char* problems) {
  return guarded([&] {
    check_fits(non_null(path, "path"), non_null(problems, "problems"), max_manifest_bytes);
    read_problems(problems);
    replace_file(resolve_links(path), problems, Readers::shared);
  });
}

rt_status rt_problem_at_token_counts(const char* line, const int64_t* tokens, int32_t count, char** problems) {
  return guarded(
      [&] { give_text(problems, to_lines(at_token_counts(read_problem(line), read_token_counts(tokens, count)))); });
}

rt_status rt_used_problems(char** problems) {
  return guarded([&] { give_text(problems, to_sorted_lines(engine().used())); });
}

rt_status rt_get_fallbacks(char** problems) {
  return guarded([&] { give_text(problems, to_sorted_lines(engine().fallen_back())); });
}

rt_status rt_warm_up(const char* problems, rt_device device, const rt_warm_up_options* options,
                     rt_warm_up_result* result) {
  return guarded([&] {
    const WarmUpCounts counts = warm_up(engine(), read_problems(problems), to_device(device), relay(options));
    give_result(result, counts);
  });
}

rt_status rt_precompile(const char* problems, const char* targets, const char* folder,
                        const rt_warm_up_options* options, rt_warm_up_result* result) {
  return guarded([&] {
    const WarmUpCounts counts = precompile(engine(), read_problems(problems), read_targets(targets),
                                           non_null(folder, "folder"), relay(options));
    give_result(result, counts);
  });
}

rt_status rt_freeze() {
  return guarded([] { engine().freeze(); });
}

rt_status rt_unfreeze() {
  return guarded([] { engine().unfreeze(); });
}

int32_t rt_is_frozen() {
  bool frozen = false;
  guarded([&] { frozen = engine().gate().is_closed(); });
  return frozen ? 1 : 0;
}
