// An NVTX injection library. It prints "<name" when a range begins, and ">" when one ends.
#include <cstddef>
#include <cstdio>

namespace {

using Hook = void (*)();

// The layout and numbers are those of nvtxTypes.h.
struct Callbacks {
  std::size_t size;
  int (*module_table)(int module, Hook*** table, unsigned* size);
};
constexpr unsigned callbacks_table = 1;
constexpr int core_module = 1;
constexpr unsigned range_push_a = 9;
constexpr unsigned range_pop = 11;

int push(const char* name) { return std::fprintf(stderr, "<%s", name); }
int pop() { return std::fprintf(stderr, ">"); }

}  // namespace

extern "C" int InitializeInjectionNvtx2(const void* (*export_table)(unsigned)) {
  const auto* const callbacks = static_cast<const Callbacks*>(export_table(callbacks_table));
  Hook** table = nullptr;
  unsigned size = 0;
  if (callbacks->size < sizeof(Callbacks) || callbacks->module_table(core_module, &table, &size) == 0) return 0;
  if (size <= range_pop) return 0;
  *table[range_push_a] = reinterpret_cast<Hook>(push);
  *table[range_pop] = reinterpret_cast<Hook>(pop);
  return 1;
}
