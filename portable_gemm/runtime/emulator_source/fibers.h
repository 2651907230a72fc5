// Stacks, and switching between them. Each GPU thread runs as one fiber.

#include <sys/mman.h>

#include <cstddef>
#include <cstdint>
#include <new>
#include <vector>

constexpr size_t STACK_BYTES = 256 << 10;

#if defined(__x86_64__) && defined(__ELF__) && !defined(PG_PORTABLE_FIBERS)

// ucontext makes a system call on every switch, which costs twenty times as much as this.
struct Context { void* stack_pointer; };

extern "C" __attribute__((visibility("hidden"))) void switch_context(Context* from, Context* to);
asm(R"(
  .pushsection .text
  .hidden switch_context
  .type switch_context, @function
switch_context:
  push %rbp; push %rbx; push %r12; push %r13; push %r14; push %r15
  mov %rsp, (%rdi)
  mov (%rsi), %rsp
  pop %r15; pop %r14; pop %r13; pop %r12; pop %rbx; pop %rbp
  ret
  .popsection
)");

static void prepare_context(Context& context, char* stack, size_t bytes, void (*start)()) {
  // What switch_context pops: six registers, then `start` as the address to return to. One more
  // slot leaves the stack aligned as it is after a call.
  void** top = reinterpret_cast<void**>(stack + bytes);
  top[-1] = nullptr;
  top[-2] = reinterpret_cast<void*>(start);
  context.stack_pointer = top - 8;
}

#else

#include <ucontext.h>

struct Context { ucontext_t state; };

static void switch_context(Context* from, Context* to) { swapcontext(&from->state, &to->state); }

static void prepare_context(Context& context, char* stack, size_t bytes, void (*start)()) {
  getcontext(&context.state);
  context.state.uc_stack.ss_sp = stack;
  context.state.uc_stack.ss_size = bytes;
  context.state.uc_link = nullptr;
  makecontext(&context.state, start, 0);
}

#endif

// Kept from launch to launch, since fresh pages cost more than a small kernel does.
class Stacks {
 public:
  ~Stacks() { for (char* stack : stacks_) munmap(stack, STACK_BYTES); }

  void prepare(size_t index, Context& context, void (*start)()) {
    while (stacks_.size() <= index) {
      void* stack =
          mmap(nullptr, STACK_BYTES, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANON, -1, 0);
      if (stack == MAP_FAILED) throw std::bad_alloc();
      stacks_.push_back(static_cast<char*>(stack));
    }
    // Stacks that all began at the same place in a page would fight over the same cache sets.
    prepare_context(context, stacks_[index], STACK_BYTES - index % 64 * 576, start);
  }

 private:
  std::vector<char*> stacks_;
};
