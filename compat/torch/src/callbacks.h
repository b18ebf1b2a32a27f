// The threads on which a group's futures complete, and so on which the program's callbacks run.
#ifndef WEFT_TORCH_CALLBACKS_H
#define WEFT_TORCH_CALLBACKS_H

#include <condition_variable>
#include <ctime>
#include <deque>
#include <functional>
#include <memory>
#include <mutex>
#include <optional>

namespace weft_torch
{

/**
 * Jobs run one at a time and in order, so that collectives which they start have the same order on
 * all ranks. But a job may wait for a later one's future, which cannot be seen from outside. So a
 * job that has used no CPU time for a while is overtaken. One that waits in Weft polls, and never
 * is.
 */
class Callbacks : public std::enable_shared_from_this<Callbacks>
{
  public:
    void post(std::function<void()> job);

    /** Wait for the jobs, unless this is one, and have the threads end. */
    void close();

    static bool is_in_job();

  private:
    void keep_a_thread_spare();
    bool await_turn(std::unique_lock<std::mutex> &lock);
    void serve();

    std::mutex mutex_;
    std::condition_variable changed_;
    std::deque<std::function<void()>> jobs_;
    std::optional<clockid_t> turn_; // the CPU clock of the thread whose job the others wait for
    int threads_ = 0, spare_threads_ = 0;
    bool is_closed_ = false;
};

} // namespace weft_torch

#endif
