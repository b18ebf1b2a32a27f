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
constexpr char kThreadName[] = "weft-futures";

int64_t nanoseconds_of(clockid_t clock)
{
    timespec time = {};

    clock_gettime(clock, &time);
    return time.tv_sec * 1'000'000'000 + time.tv_nsec;
}

} // namespace

thread_local std::shared_ptr<Callbacks::Turn> Callbacks::own_turn_;

bool Callbacks::is_in_job()
{
    return own_turn_ != nullptr;
}

Callbacks::TurnHold Callbacks::hold_turn()
{
    if (!own_turn_)
        return nullptr;
    own_turn_->holds++;
    return { own_turn_.get(), [turn = own_turn_](Turn *) { turn->holds--; } };
}

std::shared_ptr<Callbacks::Turn> Callbacks::make_turn()
{
    auto turn = std::make_shared<Turn>();

    pthread_getcpuclockid(pthread_self(), &turn->clock);
    return turn;
}

// Without the lock: the job may hold the last reference to the group, whose closing takes it.
void Callbacks::run(Job job, std::shared_ptr<Turn> turn)
{
    own_turn_ = std::move(turn);
    job();
    job = nullptr;
    own_turn_ = nullptr;
}

void Callbacks::post(Job job)
{
    std::lock_guard lock(mutex_);

    jobs_.push_back(std::move(job));
    keep_a_thread_spare();
    changed_.notify_all();
}

void Callbacks::post_out_of_turn(Job job)
{
    std::lock_guard lock(mutex_);

    std::thread([self = shared_from_this(), job = std::move(job)]() mutable {
        pthread_setname_np(pthread_self(), kThreadName);
        run(std::move(job), make_turn());

        std::lock_guard at_end(self->mutex_);
        self->threads_--;
        self->changed_.notify_all();
    }).detach();
    threads_++;
}

void Callbacks::close()
{
    std::unique_lock lock(mutex_);

    is_closed_ = true;
    changed_.notify_all();
    changed_.wait(lock, [&] { return is_in_job() || !threads_; });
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
        std::shared_ptr<Turn> running = turn_;
        int64_t used = nanoseconds_of(running->clock);
        bool has_changed =
            changed_.wait_for(lock, kLookEvery, [&] { return jobs_.empty() || turn_ != running; });
        bool is_idle = !has_changed && !running->holds && nanoseconds_of(running->clock) == used;
        idle_looks = is_idle ? idle_looks + 1 : 0;
    }
    return !jobs_.empty();
}

void Callbacks::serve()
{
    pthread_setname_np(pthread_self(), kThreadName);

    std::unique_lock lock(mutex_);
    while (await_turn(lock)) {
        Job job = std::move(jobs_.front());
        std::shared_ptr<Turn> turn = make_turn();
        jobs_.pop_front();
        turn_ = turn;
        spare_threads_--;
        keep_a_thread_spare();
        lock.unlock();

        run(std::move(job), turn);

        lock.lock();
        spare_threads_++;
        if (turn_ == turn)
            turn_.reset();
    }
    threads_--;
    spare_threads_--;
    changed_.notify_all();
}

} // namespace weft_torch
