#include <Python.h>

#include "interpreter.h"

#include <atomic>
#include <pthread.h>
#include <thread>
#include <unistd.h>

namespace weft_torch
{
namespace
{

constexpr int kExiting = -1;
std::atomic<int> exit_guards = 0;
thread_local bool is_exiting_thread = false;

// The threads that hold guards stay behind in the parent.
[[maybe_unused]] const int forgets_guards =
    pthread_atfork(nullptr, nullptr, [] { exit_guards = 0; });

} // namespace

ExitGuard delay_exit()
{
    for (int count = exit_guards; count != kExiting;)
        if (exit_guards.compare_exchange_weak(count, count + 1))
            return { &exit_guards, [](std::atomic<int> *guards) { --*guards; } };
    return nullptr;
}

void begin_exit()
{
    is_exiting_thread = true;
    for (int none = 0; !exit_guards.compare_exchange_strong(none, kExiting); none = 0)
        std::this_thread::sleep_for(std::chrono::milliseconds(1));
}

void stop_if_python_has_gone()
{
    while (exit_guards == kExiting && !is_exiting_thread && !Py_IsInitialized())
        pause();
}

void without_gil(const std::function<void()> &body)
{
    PyThreadState *state = Py_IsInitialized() && PyGILState_Check() ? PyEval_SaveThread() : nullptr;

    body();
    stop_if_python_has_gone();
    if (state)
        PyEval_RestoreThread(state);
}

} // namespace weft_torch
