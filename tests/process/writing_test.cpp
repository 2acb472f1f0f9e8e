// Writing manifests, tuning files and bundles: under a freeze, at their size limits, and after a writer was killed.
#include <fcntl.h>
#include <rt/rtkernels.h>
#include <sys/file.h>
#include <sys/wait.h>
#include <unistd.h>

#include <csignal>
#include <filesystem>
#include <future>
#include <thread>

#include "base/files.h"
#include "cache/disk_cache.h"
#include "cache/table_file.h"
#include "core/manifest.h"
#include "engine/warm_up.h"
#include "support/child.h"
#include "support/rig.h"

namespace test {
namespace {

namespace fs = std::filesystem;
using namespace std::chrono_literals;

const char* const first = "copy dtype=u8 m=8 n=64";
const char* const second = "transpose_add dtype=f32 m=64 n=64";
const char* const temporary_ending = ".0123456789abcdef.tmp";

class Writing : public testing::Test {
 protected:
  void add(const char* problem, const Progress& progress = {}) {
    precompile(*engine, {parse(problem)}, {"cpu"}, bundle, progress);
  }

  /// A hash of each file, by name.
  std::map<std::string, std::string> snapshot() const {
    std::map<std::string, std::string> files;
    for (const FileInfo& file : list_files(bundle))
      files[file.name] = hash_bytes(contents(cat(bundle, '/', file.name))).hex();
    return files;
  }

  TemporaryFolder scratch;
  std::string bundle = scratch / "bundle";
  std::unique_ptr<Engine> engine = make_engine();
};

TEST_F(Writing, AFreezeAfterTheLastCompileLeavesNoBundle) {
  const auto freeze_at_the_end = [&](int done, int total, const std::string& /*kernel*/) {
    if (done == total) engine->gate().close();
  };
  EXPECT_TRUE(fails_with([&] { add(first, freeze_at_the_end); }, {"frozen: ", "bundle"}));
  EXPECT_FALSE(exists(bundle));
}

TEST_F(Writing, AFreezeWaitsForABundleThatIsBeingWritten) {
  add(first);
  std::optional<FileLock> lock(std::in_place, bundle + "/tuning.json");
  std::jthread writer([&] { add(second); });
  // The writer takes the index's lock, and later stops at the one that is held here.
  const FileDescriptor index_lock(open((bundle + "/index.json.lock").c_str(), O_RDWR));
  while (!has(contents(bundle + "/manifest.txt"), second) && flock(index_lock.number(), LOCK_EX | LOCK_NB) == 0) {
    flock(index_lock.number(), LOCK_UN);
    std::this_thread::sleep_for(1ms);
  }
  const auto freezing = std::async(std::launch::async, [&] { engine->gate().close(); });
  EXPECT_EQ(freezing.wait_for(200ms), std::future_status::timeout);
  lock.reset();
  freezing.wait();
  EXPECT_PRED2(has, contents(bundle + "/manifest.txt"), second);
}

TEST_F(Writing, AManifestPastItsLimitIsRefusedAndTheOldOneStays) {
  const std::string path = scratch / "kernels.txt";
  std::string text = cat(first, " #");
  text.resize(max_manifest_bytes, '.');
  ASSERT_EQ(rt_write_manifest(path.c_str(), text.c_str()), RT_OK) << rt_last_error();
  EXPECT_EQ(rt_write_manifest(path.c_str(), (text + '.').c_str()), RT_IO_ERROR);
  EXPECT_PRED2(has, rt_last_error(), "4 MiB");
  EXPECT_EQ(rt::read_manifest(path), std::vector{rt::Problem::parse(first)});
}

TEST_F(Writing, ABundleWhoseManifestIsFullIsRefusedBeforeAnyCompile) {
  add(first);
  std::string text = cat(first, "\n#");
  text.resize(max_manifest_bytes - 8, '.');
  write(bundle + "/manifest.txt", text);
  const auto before = snapshot();
  int kernels = 0;
  EXPECT_TRUE(fails_with([&] { add(second, [&](auto&&...) { ++kernels; }); }, {"io: ", "manifest.txt", "4 MiB"}));
  EXPECT_EQ(kernels, 0);
  EXPECT_EQ(snapshot(), before);
}

TEST_F(Writing, ABundleStaysAsItWasIfItsIndexWouldPassTheLimit) {
  add(first);
  const auto before = snapshot();
  const CacheEntry wordy{{1, 2}, std::string(max_table_bytes / 6, '\1'), "binary"};  // JSON spells it in 6 bytes.
  const auto add_it = [&] { Bundle::add(bundle, {{parse(second)}, {wordy}}, engine->ops()); };
  EXPECT_TRUE(fails_with(add_it, {"io: ", "index.json", "16 MiB"}));
  EXPECT_EQ(snapshot(), before);
}

TEST_F(Writing, AKernelPastItsLimitIsNotStored) {
  const ScopedSettings scoped([&](Settings& settings) { settings.cache_dir = scratch.path(); });
  const CacheEntry huge{{1, 2}, "kernel", std::string(CacheEntry::max_bytes, 'x')};
  EXPECT_TRUE(fails_with([&] { DiskCache(settings()).store(huge); }, {"io: ", "64 MiB"}));
  EXPECT_TRUE(fs::is_empty(scratch.path()));
}

TEST_F(Writing, ATuningRecordThatCouldNotBeReadIsRefused) {
  const std::string path = scratch / "tuning.json";
  const Problem problem = parse(second).closed();
  TuningRecord record{second, problem, problem.op->revision, "GPU", "sm_90a", "block_m=16"};
  merge_tuning(path, {record}, engine->ops());
  record.best_us = std::numeric_limits<double>::infinity();
  EXPECT_TRUE(fails_with([&] { merge_tuning(path, {record}, engine->ops()); }, {"best_us"}));
  EXPECT_EQ(read_tuning(path, engine->ops()).size(), 1);
}

TEST_F(Writing, TheNextPrecompileRemovesWhatAKilledOneLeft) {
  add(first);
  const auto before = snapshot();
  const std::string not_ours = cat(bundle, "/notes.txt", temporary_ending);
  write(not_ours, "");
  for (const std::string& name :
       {std::string(32, 'a') + ".rtk", cat("index.json"), cat("manifest.txt"), cat("tuning.json")})
    write(cat(bundle, '/', name, temporary_ending), "half");
  add(first);
  EXPECT_TRUE(fs::remove(not_ours));
  EXPECT_EQ(snapshot(), before);
}

TEST_F(Writing, TheNextWriterOfAFileRemovesWhatAKilledOneLeft) {
  const ScopedSettings scoped([&](Settings& settings) { settings.cache_dir = scratch.path(); });
  const std::function<void()> writers[] = {
      [&] { rt::write_manifest(scratch / "kernels.txt", {rt::Problem::parse(first)}); },
      [&] { merge_tuning(scratch / "tuning.json", {}, {}); },
      [&] { DiskCache(settings()).store({{1, 2}, "kernel", "binary"}); }};
  const auto temporaries = [&] {
    return std::ranges::count_if(list_files(scratch.path()),
                                 [](const FileInfo& f) { return f.name.ends_with(".tmp"); });
  };
  for (const auto& writer : writers) {
    // The child is frozen again and again, and killed when that catches it in the middle of a file.
    const pid_t child = fork();
    ASSERT_GE(child, 0);
    if (child == 0) {
      alarm(60);
      while (true) writer();
    }
    for (siginfo_t stopped{}; kill(child, SIGSTOP) == 0 && waitid(P_PID, child, &stopped, WSTOPPED) == 0;) {
      if (temporaries() > 0) break;
      kill(child, SIGCONT);
      std::this_thread::sleep_for(300us);
    }
    kill(child, SIGKILL);
    ASSERT_EQ(status_of(child), 128 + SIGKILL);
    ASSERT_EQ(temporaries(), 1);
    writer();
    ASSERT_EQ(temporaries(), 0);
  }
}

TEST_F(Writing, ALivingWritersTemporaryFileIsLeftAlone) {
  const std::string path = scratch / "kernels.txt";
  const FileDescriptor living(open((path + temporary_ending).c_str(), O_WRONLY | O_CREAT, 0600));
  ASSERT_EQ(flock(living.number(), LOCK_EX), 0);
  std::vector<std::jthread> crowd(4);
  for (std::jthread& thread : crowd) {
    thread = std::jthread([&] {
      for (int round = 0; round < 25; ++round) EXPECT_EQ(rt_write_manifest(path.c_str(), first), RT_OK);
    });
  }
  crowd.clear();
  EXPECT_TRUE(exists(path + temporary_ending));
  EXPECT_EQ(list_files(scratch.path()).size(), 2);
}

}  // namespace
}  // namespace test
