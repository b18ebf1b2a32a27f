#include "callbacks.h"

#include <pthread.h>
#include <thread>

namespace weft_torch
{
namespace
{

// Several looks, since after a process was stopped or throttled the first finds no time used.
constexpr std::chrono::milliseconds kLookEvery(50);
constexpr int kIdleLooksToOvertake = 4;
thread_local bool serves_callbacks = false;

int64_t nanoseconds_of(clockid_t clock)
{
    timespec time = {};

    clock_gettime(clock, &time);
    return time.tv_sec * 1'000'000'000 + time.tv_nsec;
}

} // namespace

bool Callbacks::is_in_job()
{
    return serves_callbacks;
}

void Callbacks::post(std::function<void()> job)
{
    std::lock_guard lock(mutex_);

    jobs_.push_back(std::move(job));
    keep_a_thread_spare();
    changed_.notify_all();
}

void Callbacks::close()
{
    std::unique_lock lock(mutex_);

    is_closed_ = true;
    changed_.notify_all();
    changed_.wait(lock, [&] { return serves_callbacks || !threads_; });
}

void Callbacks::keep_a_thread_spare()
{
    if (spare_threads_ || jobs_.empty())
        return;
    std::thread(&Callbacks::serve, shared_from_this()).detach();
    threads_++;
    spare_threads_++;
}

// False if no job will come.
bool Callbacks::await_turn(std::unique_lock<std::mutex> &lock)
{
    for (int idle_looks = 0; idle_looks < kIdleLooksToOvertake;) {
        changed_.wait(lock, [&] { return is_closed_ || !jobs_.empty(); });
        if (jobs_.empty() || !turn_)
            break;
        clockid_t running = *turn_;
        int64_t used = nanoseconds_of(running);
        bool has_changed =
            changed_.wait_for(lock, kLookEvery, [&] { return jobs_.empty() || turn_ != running; });
        idle_looks = !has_changed && nanoseconds_of(running) == used ? idle_looks + 1 : 0;
    }
    return !jobs_.empty();
}

void Callbacks::serve()
{
    clockid_t own_clock;

    serves_callbacks = true;
    pthread_setname_np(pthread_self(), "weft-futures");
    pthread_getcpuclockid(pthread_self(), &own_clock);

    std::unique_lock lock(mutex_);
    while (await_turn(lock)) {
        std::function<void()> job = std::move(jobs_.front());
        jobs_.pop_front();
        turn_ = own_clock;
        spare_threads_--;
        keep_a_thread_spare();
        lock.unlock();

        job();
        job = nullptr; // it may hold the last reference to the group, whose closing takes the lock

        lock.lock();
        spare_threads_++;
        if (turn_ == own_clock)
            turn_.reset();
    }
    threads_--;
    spare_threads_--;
    changed_.notify_all();
}

} // namespace weft_torch
