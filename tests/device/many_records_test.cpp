// Thousands of tuning records: the same choice as among a few, at much the same cost.
#include <ctime>

#include "api/process.h"
#include "engine/warm_up.h"
#include "ops/ops.h"
#include "support/child.h"
#include "support/rig.h"

namespace test {
namespace {

TEST(TuningIndex, AgreesWithLookingAtEveryRecord) {
  struct Item {
    Problem problem;
  };
  Random random(1);
  for (const Op* op : builtin_ops()) {
    const std::vector<std::string> samples = op->samples();
    std::vector<Problem> options;
    options.reserve(samples.size());
    for (const std::string& sample : samples) options.push_back(parse(cat(op->name, ' ', sample)).closed());
    // Small sizes make ties and shared buckets, and large ones are beyond what a float holds exactly.
    const auto draw = [&](int most_log) {
      Problem problem = options[random.between(0, std::ssize(options) - 1)];
      for (int at = 0; at < std::ssize(op->fields); ++at) {
        if (op->fields[at].kind == Field::Kind::size)
          problem[at] = (i64{1} << random.between(0, most_log)) + random.between(0, 3);
      }
      problem.layout = all_layouts[random.between(0, 2)];
      return problem;
    };
    for (const auto& [count, most_log] : {std::pair(0, 4), {3, 4}, {150, 3}, {150, 40}}) {
      std::vector<Problem> problems;
      std::vector<Item> items;
      while (std::ssize(items) < count) items.push_back({problems.emplace_back(draw(most_log))});
      const TuningIndex index(problems);
      for (int round = 0; round < 200; ++round) {
        const Problem asked = draw(most_log + 1);
        const Item* const item = nearest(items, asked);
        const i64 expected = item != nullptr ? item - items.data() : TuningIndex::none;
        ASSERT_EQ(index.find(asked), expected) << cat(asked);
        ASSERT_EQ(index.find(asked), expected) << "when it is remembered: " << cat(asked);
      }
    }
  }
}

/// The time that this thread spent running `body`, which other processes hardly change.
double thread_seconds(const std::function<void()>& body) {
  const auto now = [] {
    timespec time{};
    clock_gettime(CLOCK_THREAD_CPUTIME_ID, &time);
    return static_cast<double>(time.tv_sec) + 1e-9 * static_cast<double>(time.tv_nsec);
  };
  const double start = now();
  body();
  return now() - start;
}

TEST(TenThousandRecords, SlowNeitherAWarmCallNorEachLineOfAManifest) {
  const auto sized = [](int m, int n) { return cat("transpose_copy dtype=u8 m=", m, " n=", n); };
  std::array<u8, 64> src{};
  std::array<u8, 64> dst{};
  const Call call{
      {.op = &transpose_copy_op()},
      {Tensor(src.data(), DType::u8, {8, 8}, Device::cpu()), Tensor(dst.data(), DType::u8, {8, 8}, Device::cpu())}};
  const std::unique_ptr<Engine> untuned = make_engine();
  untuned->run(call, {});

  const TemporaryFolder scratch;
  const ScopedSettings scoped([&](Settings& settings) { settings.tuning_file = scratch / "tuning.json"; });
  const Target& cpu = untuned->executor(Device::cpu()).target();
  std::vector<std::string> rows(10'000);
  for (int at = 0; std::string& row : rows) {
    row = cat(R"({"problem": ")", sized(1 + at / 100, 1 + at % 100), R"(", "revision": )", transpose_copy_op().revision,
              R"(, "device": ")", cpu.model, R"(", "arch": ")", cpu.arch, R"(", "config": "block_m=)", 16 << at % 2,
              "\"}");
    ++at;
  }
  write(scratch / "tuning.json", cat(R"({"format": "rtkernels-tuning", "version": 1, "records": [)", join(rows), "]}"));

  std::vector<Problem> lines(1'000);
  for (int at = 0; Problem& line : lines) line = parse(sized(++at, 8));
  const std::unique_ptr<Engine> tuned = make_engine();
  const double one_line = thread_seconds([&] { warm_up(*tuned, {lines.front()}, Device::cpu()); });
  EXPECT_LT(thread_seconds([&] { warm_up(*tuned, lines, Device::cpu()); }), 3 * one_line);
  EXPECT_EQ(tuned->kernel_for(lines[7].closed(), tuned->executor(Device::cpu()), 0).config.block_m, 32);

  // The two take turns, and the best turn of each counts.
  std::array least{1e9, 1e9};
  for (int turn = 0; turn < 100; ++turn) {
    Engine& one = turn % 2 == 0 ? *untuned : *tuned;
    least[turn % 2] = std::min(least[turn % 2], thread_seconds([&] {
                                 for (int repeat = 0; repeat < 200; ++repeat) one.run(call, {});
                               }));
  }
  EXPECT_LT(least[1], 1.5 * least[0]);
}

}  // namespace
}  // namespace test
