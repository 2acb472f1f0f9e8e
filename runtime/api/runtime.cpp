// The entry points for devices, options, the log and the counters.
#include "api/process.h"
#include "api/status.h"
#include "api/structs.h"
#include "base/log.h"

using namespace rtk;

const char* rt_version() { return RTK_VERSION; }

rt_status rt_device_parse(const char* text, rt_device* device) {
  return guarded([&] { *non_null(device, "device") = rt::detail::to_c(parse_device(non_null(text, "text"))); });
}

rt_status rt_device_best(rt_device* device) {
  return guarded([&] {
    *non_null(device, "device") = rt::detail::to_c(Device::cpu());
    for (const Device gpu : {Device::cuda(), Device::hip()}) {
      try {
        *device = rt::detail::to_c(engine().executor(gpu).device());
        return;
      } catch (const Error& error) {
        if (error.kind() != ErrorKind::unavailable && error.kind() != ErrorKind::frozen) throw;
        log(LogLevel::debug, error.what());
      }
    }
  });
}

rt_status rt_configure(const rt_options* options) {
  return guarded([&] {
    const rt_options c = read_struct(non_null(options, "options"), "options");
    const auto take = [](std::string& setting, const char* given) {
      if (given != nullptr && *given != '\0') setting = given;
    };
    edit_settings([&](Settings& settings) {
      if (c.log_level != 0) settings.log_level = static_cast<LogLevel>(c.log_level);
      if (c.cache_max_mb != 0) settings.cache_max_mb = c.cache_max_mb;
      if (c.cache_trust != 0) settings.cache_trust = c.cache_trust > 0;
      if (c.num_threads != 0) settings.num_threads = c.num_threads;
      if (c.background_compile != 0) settings.background_compile = c.background_compile > 0;
      take(settings.cache_dir, c.cache_dir);
      take(settings.tuning_file, c.tuning_file);
      take(settings.bundle, c.bundle);
      take(settings.nccl_path, c.nccl_path);
      take(settings.cuda_driver_path, c.cuda_driver_path);
      take(settings.nvrtc_path, c.nvrtc_path);
      take(settings.hip_runtime_path, c.hip_runtime_path);
      take(settings.hiprtc_path, c.hiprtc_path);
      take(settings.llvm_plugin_path, c.llvm_plugin_path);
    });
    if (c.cache_dir != nullptr || c.cache_trust != 0 || c.tuning_file != nullptr || c.bundle != nullptr)
      engine().tuning_files_changed();
  });
}

rt_status rt_set_logger(rt_logger logger, void* user) {
  return guarded([&] { set_logger(logger, user); });
}

rt_status rt_get_stats(rt_stats* stats) {
  return guarded([&] {
    const rt::Stats now = engine().stats();
    write_struct(non_null(stats, "stats"),
                 {0, now.compiles, now.disk_hits, now.loads, now.launches, now.fallbacks, now.bad_indices, now.refusals,
                  now.stalls, now.stall_seconds, now.stand_ins},
                 "stats");
  });
}
