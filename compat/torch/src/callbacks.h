// The threads on which a group's futures complete, and so on which the program's callbacks run.
#ifndef WEFT_TORCH_CALLBACKS_H
#define WEFT_TORCH_CALLBACKS_H

#include <atomic>
#include <condition_variable>
#include <ctime>
#include <deque>
#include <functional>
#include <memory>
#include <mutex>

namespace weft_torch
{

/**
 * Jobs run one at a time and in order, so that collectives which they start have the same order on
 * all ranks. But a job may wait for a later one's future, which cannot be seen from outside. So a
 * job that has used no CPU time for a while is overtaken, unless its turn is held. One that waits
 * in Weft polls, and never is.
 */
class Callbacks : public std::enable_shared_from_this<Callbacks>
{
  public:
    using Job = std::function<void()>;

    /** While one exists, the job that took it is not overtaken. */
    using TurnHold = std::shared_ptr<void>;

    void post(Job job);

    /** Run it at once, beside the others. It is for a job that one of them may be waiting for. */
    void post_out_of_turn(Job job);

    /** Wait for the jobs, unless this is one, and have the threads end. */
    void close();

    static bool is_in_job();

    /** Null unless this thread runs a job. */
    static TurnHold hold_turn();

  private:
    struct Turn {
        clockid_t clock; // of the CPU time of the job's thread
        std::atomic<int> holds = 0;
    };

    static void run(Job job, std::shared_ptr<Turn> turn);
    static std::shared_ptr<Turn> make_turn();
    void keep_a_thread_spare();
    bool await_turn(std::unique_lock<std::mutex> &lock);
    void serve();

    std::mutex mutex_;
    std::condition_variable changed_;
    std::deque<Job> jobs_;
    std::shared_ptr<Turn> turn_; // of the job that the others wait for
    int threads_ = 0, spare_threads_ = 0;
    bool is_closed_ = false;

    static thread_local std::shared_ptr<Turn> own_turn_;
};

} // namespace weft_torch

#endif
