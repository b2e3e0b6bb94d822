// How the driver enters a module, and how g++'s sanitizer checks leave it.
namespace standin {

template <auto kernel, class Signature = decltype(kernel)> struct Unpacker;

template <auto kernel, class... Arguments> struct Unpacker<kernel, void (*)(Arguments...)> {
  static constexpr unsigned long sizes[] = {sizeof(Arguments)..., 0};

  template <int... at> static void call(void** arguments) {
    kernel(*static_cast<Arguments*>(arguments[at])...);
  }
  static void run_thread(void** arguments) {
    call<__integer_pack(int(sizeof...(Arguments)))...>(arguments);
  }
};

template <auto kernel> constexpr KernelEntry entry(unsigned max_threads = 1024, int = 0) {
  return {&view, Unpacker<kernel>::run_thread, Unpacker<kernel>::sizes, max_threads};
}

struct CheckSite {
  const char* file;
  int line;
};

void misaligned(const CheckSite*) asm("__ubsan_handle_type_mismatch_v1_abort");
void misaligned(const CheckSite* site) { view.fault(716, "misaligned access", site->line); }

void out_of_bounds(const CheckSite*) asm("__ubsan_handle_out_of_bounds_abort");
void out_of_bounds(const CheckSite* site) { view.fault(700, "index beyond an array", site->line); }

}  // namespace standin
