// The disk cache under what it meets in a cluster: crowds, kills, damage, and folders that cannot be used.
#include <sys/resource.h>
#include <sys/stat.h>
#include <unistd.h>

#include <csignal>
#include <filesystem>
#include <list>
#include <thread>

#include "base/files.h"
#include "cache/disk_cache.h"
#include "support/child.h"
#include "support/rig.h"

namespace test {
namespace {

namespace fs = std::filesystem;
using namespace std::chrono_literals;

/// Every run gives other bytes, so that a test can tell where a binary came from.
struct CountingCompiler final : Compiler {
  std::string version() override { return release; }
  std::vector<std::string> flags(const Target& target) override { return {flag, target.arch, target.features}; }
  Inspection inspect(const Program& /*source*/, const Target& /*target*/) override { return {}; }
  std::string compile(const Program& /*source*/, const Target& /*target*/) override {
    meanwhile();
    return cat("binary ", ++runs);
  }

  std::string release = "1.0";
  std::string flag = "-O3";
  std::function<void()> meanwhile = [] {};
  std::atomic<int> runs = 0;
};

class Cache : public testing::Test {
 protected:
  /// As a process that has just started would.
  std::string fetch() { return Binaries().get(TranslationUnit(instance, target, compiler), OnDamage::fail); }

  std::string only_entry() const {
    const std::vector<DiskCache::Item> items = DiskCache(settings()).list();
    EXPECT_EQ(items.size(), 1);
    return cat(folder, '/', items.at(0).file);
  }

  /// Two kernels, each twice, must take one compile each and one warning in all.
  void expect_work_from_memory(const std::string& cause) {
    const Warnings warnings;
    Binaries binaries;
    for (const char* source : {"a", "b", "a", "b"}) {
      instance.source = source;
      EXPECT_TRUE(binaries.get(TranslationUnit(instance, target, compiler), OnDamage::fail).starts_with("binary"));
    }
    EXPECT_EQ(binaries.compiles(), 2);
    ASSERT_EQ(warnings.lines.size(), 1);
    EXPECT_PRED2(has, warnings.lines[0], cause);
  }

  TemporaryFolder scratch;
  std::string folder = scratch / "cache";
  std::string own = cat(folder, "/user-", geteuid());
  ScopedSettings scoped{[this](Settings& settings) {
    settings.cache_dir = folder;
    settings.cache_trust = false;
    settings.log_level = LogLevel::warn;
  }};
  CountingCompiler compiler;
  Instance instance{.name = "kernel", .source = "#include \"mine.h\"\n", .header = {"mine.h", "int a;"}};
  Target target{.arch = "first", .features = "+avx2"};
};

TEST_F(Cache, SixteenColdProcessesAllSucceed) {
  const std::vector<std::string> command{"run", "copy dtype=u8 m=8 n=64", "--device", "cpu"};
  std::list<Rtk> ranks;
  for (int rank = 0; rank < 16; ++rank) ranks.emplace_back(command);
  for (const Rtk& rank : ranks) {
    const Outcome outcome = rank.wait();
    EXPECT_TRUE(outcome.status == 0 && outcome.err.empty()) << outcome;
  }
  EXPECT_PRED2(has, run_rtk(command).out, "loaded from the cache");
  for (const FileInfo& file : list_files(folder)) EXPECT_TRUE(CacheEntry::read(folder, file.name.substr(0, 32)));
  for (const DiskCache::Item& item : DiskCache(settings()).list()) EXPECT_TRUE(item.is_entry) << item.file;
}

TEST_F(Cache, ThreadsThatWantOneKernelCompileItOnce) {
  compiler.meanwhile = [] { std::this_thread::sleep_for(20ms); };
  Binaries binaries;
  std::vector<std::jthread> threads(8);
  for (std::jthread& thread : threads) {
    thread = std::jthread(
        [&] { EXPECT_EQ(binaries.get(TranslationUnit(instance, target, compiler), OnDamage::fail), "binary 1"); });
  }
  threads.clear();
  EXPECT_EQ(compiler.runs, 1);
}

TEST_F(Cache, TheLoserOfARenameUsesItsOwnBytes) {
  fetch();
  const std::string path = only_entry();
  fs::remove(path);
  compiler.meanwhile = [&] { fs::create_directory(path); };  // It can be neither replaced nor read.
  EXPECT_EQ(fetch(), "binary 2");
  EXPECT_TRUE(list_files(folder).empty());
}

TEST_F(Cache, EveryCutAndEveryFlippedBitIsNoticed) {
  const std::string sound = CacheEntry{{1, 2}, "kernel", "binary"}.encode();
  ASSERT_TRUE(CacheEntry::decode(sound));
  for (std::size_t at = 0; at < sound.size(); ++at) {
    EXPECT_FALSE(CacheEntry::decode(sound.substr(0, at))) << at;
    for (int bit = 0; bit < 8; ++bit) {
      std::string flipped = sound;
      flipped[at] = static_cast<char>(flipped[at] ^ (1 << bit));
      EXPECT_FALSE(CacheEntry::decode(flipped)) << at;
    }
  }
}

TEST_F(Cache, ADamagedEntryIsRebuilt) {
  fetch();
  const std::string path = only_entry();
  const std::string sound = contents(path);
  const std::string of_another_key = CacheEntry{{1, 2}, "kernel", "stranger"}.encode();
  for (const std::string& damaged : {std::string(), sound.substr(0, sound.size() / 2), sound + 'x', of_another_key}) {
    write(path, damaged);
    const std::string rebuilt = cat("binary ", compiler.runs + 1);
    EXPECT_EQ(fetch(), rebuilt);
    EXPECT_EQ(fetch(), rebuilt);
  }
}

TEST_F(Cache, AKilledWriterLeavesNothingThatBlocksOrMisleads) {
  const CacheEntry entry{{1, 2}, "kernel", std::string(200'000, 'x')};
  const DiskCache cache(settings());
  cache.store(entry);
  for (int round = 0; round < 25; ++round) {
    const pid_t child = fork();
    ASSERT_GE(child, 0);
    if (child == 0) {
      const FileLock lock(folder + "/tuning.json");
      while (true) cache.store(entry);
    }
    std::this_thread::sleep_for(round * 400us);
    kill(child, SIGKILL);
    ASSERT_EQ(status_of(child), 128 + SIGKILL);
    ASSERT_TRUE(cache.find(entry.key).value_or(CacheEntry{}).binary == entry.binary);
    merge_tuning(folder + "/tuning.json", {}, {});
  }
  for (const auto& file : fs::directory_iterator(folder)) fs::last_write_time(file, fs::last_write_time(file) - 1h);
  cache.prune();
  EXPECT_EQ(only_entry(), CacheEntry::path(folder, entry.key.hex()));
}

TEST_F(Cache, AFolderThatCannotBeMadeIsOneWarning) {
  write(folder, "a file, which stops even root");
  expect_work_from_memory("Not a directory");
}

TEST_F(Cache, AFullDiskIsOneWarning) {
  rlimit before{};
  getrlimit(RLIMIT_FSIZE, &before);
  const rlimit full{10, before.rlim_max};
  ASSERT_EQ(setrlimit(RLIMIT_FSIZE, &full), 0);
  expect_work_from_memory("cannot write");
  setrlimit(RLIMIT_FSIZE, &before);
  EXPECT_TRUE(list_files(folder).empty());
}

TEST_F(Cache, NoHomeIsOneWarning) {
  const Outcome outcome = run_rtk({"run", "copy dtype=u8 m=8 n=64", "--device", "cpu"},
                                  {{"HOME", ""}, {"XDG_CACHE_HOME", ""}, {"RTK_CACHE_DIR", ""}});
  EXPECT_EQ(outcome.status, 0) << outcome;
  EXPECT_EQ(std::ranges::count(outcome.err, '\n'), 1) << outcome;
  EXPECT_PRED2(has, outcome.err, "RTK_CACHE_DIR");
}

TEST_F(Cache, WhateverCouldChangeTheBinaryMisses) {
  const std::function<void()> changes[] = {[] {},
                                           [&] { instance.source += "int b;"; },
                                           [&] { instance.header.text = "int c;"; },
                                           [&] { compiler.flag = "-O2"; },
                                           [&] { compiler.release = "1.1"; },
                                           [&] { target.arch = "second"; },
                                           [&] { target.features = "-avx2"; }};
  for (int count = 0; const auto& change : changes) {
    change();
    EXPECT_EQ(fetch(), cat("binary ", ++count));
    EXPECT_EQ(fetch(), cat("binary ", count));
  }
  target.model = "another GPU";
  target.multiprocessors = 7;
  EXPECT_EQ(fetch(), cat("binary ", std::size(changes)));
}

TEST_F(Cache, TheCapEvictsTheLeastRecentlyUsedAndOnlyOurOwn) {
  edit_settings([](Settings& settings) { settings.cache_max_mb = 1; });
  const DiskCache cache(settings());
  const auto store = [&](u64 key) { cache.store({{key, 0}, "kernel", std::string(300'000, 'x')}); };
  const auto age = [](const std::string& path, int hours) {
    fs::last_write_time(path, fs::last_write_time(path) - hours * 1h);
  };
  for (const int key : {1, 2, 3}) {
    store(key);
    age(CacheEntry::path(folder, Hash{static_cast<u64>(key), 0}.hex()), 10 - key);
  }
  const std::string digits(32, 'a');
  const std::string others[] = {"notes.rtk", "model.tmp", digits, digits + ".rtk.bak", digits + "a.rtk"};
  for (const std::string& name : others) {
    write(cat(folder, '/', name), std::string(400'000, 'x'));
    age(cat(folder, '/', name), 100);
  }
  ASSERT_TRUE(cache.find({1, 0}));
  store(4);
  for (const u64 key : {1, 2, 3, 4}) EXPECT_EQ(cache.find({key, 0}).has_value(), key != 2) << key;

  EXPECT_EQ(run_rtk({"cache", "clear"}).status, 0);
  EXPECT_EQ(list_files(folder).size(), std::size(others));
  for (const std::string& name : others) EXPECT_TRUE(exists(cat(folder, '/', name))) << name;
}

TEST_F(Cache, IsPrivateWhateverTheUmask) {
  const mode_t before = umask(0);
  fetch();
  umask(before);
  EXPECT_EQ(fs::status(folder).permissions(), fs::perms::owner_all);
  EXPECT_EQ(fs::status(only_entry()).permissions(), fs::perms::owner_read | fs::perms::owner_write);
}

TEST_F(Cache, AFolderThatAnyoneMayWriteGetsAPrivateOneUnlessTrusted) {
  fetch();
  fs::permissions(folder, fs::perms::all);
  EXPECT_EQ(fetch(), "binary 2");
  EXPECT_EQ(fetch(), "binary 2");
  EXPECT_EQ(fs::status(own).permissions(), fs::perms::owner_all);
  EXPECT_EQ(list_files(own).size(), 1);

  write(own + "/tuning.json", "damaged");
  EXPECT_TRUE(fails_with([] { make_engine()->refresh_tunings(); }, {cat("user-", geteuid(), "/tuning.json:1")}));
  edit_settings([](Settings& settings) { settings.cache_trust = true; });
  EXPECT_EQ(fetch(), "binary 1");
}

TEST_F(Cache, APrivateFolderIsNotUsedIfItIsALinkOrOpenToOthers) {
  fs::create_directory(folder);
  fs::permissions(folder, fs::perms::all);
  fs::create_directory(scratch / "elsewhere");
  fs::create_directory_symlink(scratch / "elsewhere", own);
  expect_work_from_memory("is a link");
  EXPECT_TRUE(fs::is_empty(scratch / "elsewhere"));

  fs::remove(own);
  fs::create_directory(own);
  fs::permissions(own, fs::perms::all);
  expect_work_from_memory(own + " can be written by any user");
  EXPECT_EQ(tuning_path(settings()), "");

  fs::permissions(own, fs::perms::owner_all);
  if (chown(own.c_str(), geteuid() + 1, -1) != 0) GTEST_SKIP() << "only root can give a folder away";
  expect_work_from_memory(own + " belongs to another user");
}

TEST_F(Cache, APrivateFolderThatIsSwappedAfterItsCheckIsStillTheOneUsed) {
  fs::create_directory(folder);
  fs::permissions(folder, fs::perms::all);
  const DiskCache cache(settings());
  const std::string tuning_file = tuning_path(settings());
  const std::string checked = folder + "/renamed";
  fs::rename(own, checked);
  fs::create_directory(own);
  const CacheEntry stranger{{1, 2}, "kernel", "stranger"};
  write(CacheEntry::path(own, stranger.key.hex()), stranger.encode());

  EXPECT_FALSE(cache.find(stranger.key));
  cache.store({{3, 4}, "kernel", "binary"});
  merge_tuning(tuning_file, {}, {});
  EXPECT_EQ(list_files(own).size(), 1);
  EXPECT_TRUE(exists(checked + "/tuning.json") && CacheEntry::read(checked, Hash{3, 4}.hex()));
}

TEST_F(Cache, TwoUsersOfAGroupsFolderEachCompileOnce) {
  constexpr gid_t group = 4000;
  fs::permissions(scratch.path(), fs::perms::others_exec, fs::perm_options::add);
  for (const uid_t owner : {0, 4001}) {
    fs::remove_all(folder);
    fs::create_directory(folder);
    if (chown(folder.c_str(), owner, group) != 0) GTEST_SKIP() << "only root can become other users";
    ASSERT_EQ(chmod(folder.c_str(), 02775), 0);
    const auto compiles_as = [&](uid_t user) {
      const pid_t child = fork();
      if (child != 0) return status_of(child);
      if (setgid(group) != 0 || setuid(user) != 0) _exit(100);
      fetch();
      _exit(compiler.runs);
    };
    for (const int compiles : {1, 0}) {
      for (const uid_t user : {4001, 4002}) EXPECT_EQ(compiles_as(user), compiles) << user << " in " << owner << "'s";
    }
  }
}

TEST_F(Cache, AFolderOfManyFilesIsListedForFewOfTheNewEntries) {
  const DiskCache cache(settings());
  cache.store({{1, 2}, "kernel", "binary"});
  for (int file = 0; file < 1500; ++file) write(cat(folder, '/', file), "");
  // Whoever lists the folder removes this.
  const std::string leftover = cat(CacheEntry::path(folder, Hash{}.hex()), ".0123456789abcdef.tmp");
  int listings = 0;
  for (int entry = 0; entry < 100; ++entry) {
    write(leftover, "");
    cache.store({hash_bytes(cat(entry)), "kernel", std::string(20'000, 'x')});
    listings += exists(leftover) ? 0 : 1;
  }
  EXPECT_LE(listings, 1);

  edit_settings([](Settings& settings) { settings.cache_max_mb = 1; });
  for (int entry = 100; entry < 110; ++entry)
    DiskCache(settings()).store({hash_bytes(cat(entry)), "kernel", std::string(20'000, 'x')});
  EXPECT_LE(cache.list().size(), 56) << "its cap still holds, within a few entries";
}

TEST_F(Cache, AFolderOfAnotherUserIsNotTrusted) {
  fetch();
  if (chown(folder.c_str(), geteuid() + 1, -1) != 0) GTEST_SKIP() << "only root can give a folder away";
  EXPECT_EQ(fetch(), "binary 2");
  expect_work_from_memory("another user");
}

}  // namespace
}  // namespace test
