// The CPU quota of a container, read from a copy of the files that Linux describes it in.
#include "base/cores.h"

#include <filesystem>

#include "support/rig.h"

namespace test {
namespace {

int cores_with(std::initializer_list<std::pair<std::string, std::string>> files) {
  const TemporaryFolder root;
  for (const auto& [path, text] : files) {
    std::filesystem::create_directories(std::filesystem::path(root / path).parent_path());
    write(root / path, text);
  }
  return usable_cores(root.path());
}

TEST(Cores, AreAsManyAsTheQuotaPaysFor) {
  const int all = cores_with({});
  if (all < 2) GTEST_SKIP() << "a quota cannot lower one core";
  const std::string groups = "proc/self/cgroup", top = "sys/fs/cgroup/";
  EXPECT_EQ(cores_with({{groups, "0::/\n"}, {top + "cpu.max", "50000 100000\n"}}), 1);
  EXPECT_EQ(cores_with({{groups, "0::/\n"}, {top + "cpu.max", "150000 100000\n"}}), 2);
  EXPECT_EQ(cores_with({{groups, "0::/\n"}, {top + "cpu.max", "max 100000\n"}}), all);
  EXPECT_EQ(
      cores_with(
          {{groups, "0::/pod/box\n"}, {top + "pod/cpu.max", "100 100\n"}, {top + "pod/box/cpu.max", "max 100\n"}}),
      1);
  for (const auto& [quota, cores] : {std::pair{"100000\n", 1}, {"-1\n", all}}) {
    EXPECT_EQ(cores_with({{groups, "5:memory:/docker/a\n4:cpu,cpuacct:/docker/a\n"},
                          {top + "cpu,cpuacct/cpu.cfs_quota_us", quota},
                          {top + "cpu,cpuacct/cpu.cfs_period_us", "100000\n"}}),
              cores);
  }
}

}  // namespace
}  // namespace test
