// Problems, manifests and tuning files, as people type and save them.
#include <sys/stat.h>

#include <filesystem>

#include "api/process.h"
#include "cache/table_file.h"
#include "core/manifest.h"
#include "rt/problem.h"
#include "support/random_calls.h"
#include "support/rig.h"

namespace test {
namespace {

using namespace std::string_literals;

const char* const manifest =
    "# kernels\ntranspose_copy dtype=bf16 m=8 n=16 # why\n\nhadamard dtype=f16 width=64 pre=f32,f16\n";
const char* const tuning = R"({"format": "rtkernels-tuning", "version": 1,
 "records": [
  {"problem": "transpose_copy dtype=bf16 m=8 n=16", "revision": 1, "device": "GPU", "arch": "sm_90a",
   "config": "block_m=32 num_warps=4", "best_us": 1.5}
]}
)";

std::string replaced(std::string text, std::string_view from, std::string_view to) {
  for (std::size_t at = 0; (at = text.find(from, at)) != std::string::npos; at += to.size())
    text.replace(at, from.size(), to);
  return text;
}

std::vector<std::string> spellings_of(const std::string& text) {
  const std::string windows = replaced(text, "\n", "\r\n");
  std::string upper, little, big;
  for (const char letter : text) upper += static_cast<char>(std::toupper(letter));
  for (const char letter : windows) {
    little += {letter, '\0'};
    big += {'\0', letter};
  }
  return {text,
          windows,
          replaced(text, "\n", "\r"),
          "\xef\xbb\xbf" + windows,
          "\xff\xfe" + little,
          "\xfe\xff" + big,
          upper,
          replaced(text, " ", "\t"),
          replaced(text, " ", "\xc2\xa0"),
          replaced(replaced(text, "=", " = "), ",", " , "),
          replaced(text, "\n", " \t\n  "),
          replaced(replaced(text, "bf16", "torch.bfloat16"), "f16", "half"),
          text.substr(0, text.size() - 1)};
}

TEST(ProblemText, EverySampleReadsBackOpenOrClosed) {
  for (const Op* op : builtin_ops()) {
    for (const std::string& sample : op->samples()) {
      Problem configured = parse(cat(op->name, ' ', sample));
      configured.layout = Layout::unaligned;
      for (const Problem& problem : {configured, open_sample(*op, sample)})
        EXPECT_EQ(cat(parse(cat(problem))), cat(problem));
      EXPECT_TRUE(parse(cat(configured)).closed() == configured.closed()) << cat(configured);
    }
  }
}

TEST(ProblemText, TakesPyTorchsTypeNames) {
  const std::pair<const char*, const char*> names[] = {{"uint8", "u8"},
                                                       {"torch.int8", "i8"},
                                                       {"short", "i16"},
                                                       {"int", "i32"},
                                                       {"torch.long", "i64"},
                                                       {"float8_e4m3fn", "e4m3"},
                                                       {"float8_e5m2", "e5m2"},
                                                       {"float8_e4m3fnuz", "e4m3fnuz"},
                                                       {"float8_e5m2fnuz", "e5m2fnuz"},
                                                       {"Float16", "f16"},
                                                       {"torch.float", "f32"},
                                                       {"double", "f64"}};
  for (const auto& [theirs, ours] : names) EXPECT_EQ(cat(parse(cat("copy dtype=", theirs))), cat("copy dtype=", ours));
}

TEST(ProblemText, AConfigOverridesOnlyItsOwnFields) {
  EXPECT_EQ(rt::Problem::parse("transpose_copy num_warps=2 block_m=8 dtype=u8", "BLOCK_M = 64, tma=false").text(),
            "transpose_copy dtype=u8 block_m=64 num_warps=2 tma=false");
}

TEST(ManifestText, EverySpellingGivesTheSameProblems) {
  for (const std::string& text : spellings_of(manifest)) {
    EXPECT_EQ(join(parse_manifest(text, "m", builtin_ops()), ";"),
              "transpose_copy dtype=bf16 m=8 n=16;hadamard dtype=f16 width=64 pre=f32,f16")
        << quote(text);
  }
}

TEST(ManifestText, AnErrorNamesTheFileTheLineAndTheCause) {
  const std::pair<std::string, const char*> cases[] = {
      {"transpose_cpy dtype=u8", "did you mean 'transpose_copy'"},
      {"copy dtpye=u8", "did you mean 'dtype'"},
      {"act_and_mul dtype=f16 activation=gelu_tan", "did you mean 'gelu_tanh'"},
      {"copy dtype=bfloat", "did you mean 'bfloat16'"},
      {"copy dtype=u8 layout=strides", "did you mean 'strided'"},
      {"copy m=4", "dtype is missing"},
      {"copy dtype=u8 m=4 m=4", "m is given twice"},
      {"copy dtype=u8 m", "name=value"},
      {"copy dtype=u8 m= n=4", "name=value"},
      {"copy dtype=u8 m=-1", "'-1'"},
      {"copy dtype=u8 m=1,024", "'1,024'"},
      {"copy dtype=u8 m=4k", "'4k'"},
      {"copy dtype=u8 m=9223372036854775808", "whole number"},
      {"copy dtype=u8 block_m=48", "power of two"},
      {"hadamard dtype=f16 width=64 scale=nan", "a number"},
      {"hadamard dtype=f16 width=64 scale=inf", "finite"},
      {std::string(3000, 'x'), "the limit is 2048"}};
  for (const auto& bad : cases) {
    EXPECT_TRUE(fails_with([&] { parse_manifest(manifest + bad.first, "k.txt", builtin_ops()); },
                           {"invalid_argument: k.txt:5: ", bad.second}));
  }
  for (const std::string& text : spellings_of(cat(manifest, "nonsense\n")))
    EXPECT_TRUE(fails_with([&] { parse_manifest(text, "k.txt", builtin_ops()); }, {"k.txt:5: ", "'nonsense'"}));
  EXPECT_TRUE(fails_with([] { parse_manifest(manifest, "k.txt", builtin_ops(), true); }, {"k.txt:4: ", "missing"}));
  EXPECT_TRUE(fails_with([] { parse_manifest("\xff\xfe#", "k.txt", builtin_ops()); }, {"k.txt:", "UTF-16"}));
  EXPECT_TRUE(fails_with([] { parse_manifest("#\0\n\0"s, "k.txt", builtin_ops()); }, {"zero byte", "byte-order mark"}));
}

TEST(ManifestFile, WhatCannotBeOneIsRefusedQuickly) {
  const TemporaryFolder scratch;
  write(scratch / "huge", "");
  std::filesystem::resize_file(scratch / "huge", i64{1} << 32);
  EXPECT_TRUE(fails_with([&] { rt::read_manifest(scratch / "huge"); }, {"io: ", "huge", "4 MiB"}));
  EXPECT_TRUE(fails_with([&] { read_tuning(scratch / "huge", builtin_ops()); }, {"io: ", "huge", "16 MiB"}));
  EXPECT_TRUE(fails_with([&] { rt::read_manifest(scratch / "absent"); }, {"io: ", "absent", "No such file"}));
  EXPECT_TRUE(fails_with([&] { rt::read_manifest(scratch.path()); }, {"io: ", "directory"}));
}

TEST(ManifestFile, WritingKeepsALinkAndTheModeAndReplacesOnlyFiles) {
  namespace fs = std::filesystem;
  const TemporaryFolder scratch;
  const std::vector problems{rt::Problem::parse("copy dtype=u8"), rt::Problem::parse("copy dtype=f32 batch=1 n=4")};
  write(scratch / "file", "");
  fs::permissions(scratch / "file", fs::perms::owner_all);
  fs::create_symlink("file", scratch / "link");
  rt::write_manifest(scratch / "link", problems);
  EXPECT_TRUE(rt::read_manifest(scratch / "file") == problems);
  EXPECT_EQ(fs::status(scratch / "file").permissions(), fs::perms::owner_all);

  ASSERT_EQ(mkfifo((scratch / "pipe").c_str(), 0600), 0);
  EXPECT_TRUE(fails_with([&] { rt::write_manifest(scratch / "pipe", problems); }, {"io: ", "not a regular file"}));
  EXPECT_TRUE(fs::is_fifo(scratch / "pipe"));
}

TEST(TuningText, EverySpellingGivesTheSameRecord) {
  for (const std::string& text : spellings_of(tuning)) {
    std::vector<TuningRecord> records;
    ASSERT_EQ(error_of([&] { records = parse_tuning(text, "t", builtin_ops()); }), "no error") << quote(text);
    ASSERT_EQ(records.size(), 1);
    const TuningRecord& record = records[0];
    EXPECT_EQ(cat(record.problem_text, ';', lowercase(record.model), ';', record.arch, ';', to_text(record.config)),
              "transpose_copy dtype=bf16 m=8 n=16;gpu;sm_90a;block_m=32 num_warps=4");
    EXPECT_EQ(record.best_us, 1.5);
  }
}

TEST(TuningText, AnErrorNamesTheFileThePlaceAndTheCause) {
  const std::string record = ": record 1";
  const std::array<std::string, 4> cases[] = {{"\"version\": 1", "\"version\": 2", "", "reads version 1"},
                                              {"-tuning", "-bundle", "", "should be rtkernels-tuning"},
                                              {"\"config\"", "\"confg\"", record, "did you mean 'config'"},
                                              {"block_m", "blok_m", record, "did you mean 'block_m'"},
                                              {"=32", "=33", record, "power of two"},
                                              {"bf16", "bf17", record, "did you mean 'bf16'"},
                                              {" n=16", "", record, "n is missing"},
                                              {"\"arch\": \"sm_90a\",", "", record, "\"arch\" is missing"},
                                              {"\"arch\"", "\"Device\"", record, "given twice"},
                                              {"\"revision\": 1", "\"revision\": 1.5", record, "whole number"},
                                              {"1.5", "\"fast\"", record, "should be a number"},
                                              {"1.5}", "1.5}, []", ": record 2", "should be an object"},
                                              {"1.5}", "1.5},", ":5", "not valid JSON"},
                                              {"1.5", "1e999", "", "overflow"},
                                              {"1.5", "1\0"s, "", "zero byte"},
                                              {"[", std::string(100'000, '['), ":5", "not valid JSON"}};
  for (const auto& bad : cases) {
    EXPECT_TRUE(fails_with([&] { parse_tuning(replaced(tuning, bad[0], bad[1]), "t.json", builtin_ops()); },
                           {cat("t.json", bad[2], ": "), bad[3]}));
  }
}

TEST(TuningText, RecordsThatThisProcessCannotUseSurviveAMerge) {
  const TemporaryFolder scratch;
  const std::string retired = replaced(replaced(tuning, "\"revision\": 1", "\"revision\": 99"), "block_m", "old_knob");
  for (const std::string& text :
       {replaced(tuning, "transpose_copy", "user.theirs"), retired, replaced(retired, "n=16", "n=16 old_option=1")}) {
    write(scratch / "t.json", text);
    merge_tuning(scratch / "t.json", parse_tuning(tuning, "t", builtin_ops()), builtin_ops());
    const std::vector<TuningRecord> records = read_tuning(scratch / "t.json", builtin_ops());
    EXPECT_EQ(records.size(), 2);
    EXPECT_EQ(std::ranges::count(records, nullptr, [](const TuningRecord& one) { return one.problem.op; }), 1);
  }
}

}  // namespace
}  // namespace test
