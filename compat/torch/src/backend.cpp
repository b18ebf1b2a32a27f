// A group's state, and the bookkeeping that every call gets.
#include "backend.h"

#include <ATen/record_function.h>
#include <weft/elastic.h>

#include "recorder.h"

namespace weft_torch
{

Backend::Backend(Communicator::Owner owner, Identity identity)
    : c10d::Backend(identity.rank, identity.size), owner_(std::move(owner)),
      identity_(std::move(identity)), recorder_group_(recorder::add_group()),
      timeout_(identity_.timeout)
{
    recorder::set_ranks(recorder_group_, identity_.global_ranks);
    init();
}

// They change when a group becomes the default one.
void Backend::set_global_ranks(const std::vector<int64_t> &ranks)
{
    identity_.global_ranks = ranks;
    recorder::set_ranks(recorder_group_, ranks);
}

const std::string Backend::getBackendName() const
{
    return identity_.backend;
}

// A copy, because PyTorch writes a split's timeout into its parent's options.
OptionsPtr Backend::getBackendOptions()
{
    return c10::make_intrusive<weft_torch::Options>(identity_.backend, identity_.settings,
                                                    timeout_.load());
}

void Backend::setTimeout(milliseconds timeout)
{
    check(weft_comm_set_timeout(comm(), seconds_of(timeout)));
    timeout_ = timeout;
}

// Every rank counts from 0.
void Backend::setSequenceNumberForGroup()
{
}

uint64_t Backend::getSequenceNumberForGroup()
{
    return calls_;
}

// As with Gloo, there is nothing to turn on.
void Backend::enableCollectivesTiming()
{
}

bool Backend::supportsSplitting() const
{
    return true;
}

bool Backend::supportsShrinking() const
{
    return true;
}

void Backend::abort()
{
    weft_comm_revoke(comm());
}

std::vector<int> Backend::failed_ranks() const
{
    std::vector<int> ranks(size_);
    int count;

    check(weft_comm_get_failed_ranks(comm(), ranks.data(), size_, &count));
    ranks.resize(count);
    return ranks;
}

void Backend::record(Call &call, const Description &description, uint64_t sequence)
{
    const CallOptions &options = description.options;
    milliseconds timeout =
        options.timeout == c10d::kUnsetTimeout ? timeout_.load() : options.timeout;
    // PyTorch's analyzer refuses the titles of a backend that it does not know.
    size_t number = recorder::record({ .group = recorder_group_,
                                       .group_name = pg_uid_,
                                       .group_description = pg_desc_,
                                       .title = description.operation.as_gloo,
                                       .collective = static_cast<int64_t>(++collectives_),
                                       .sequence = static_cast<int64_t>(sequence),
                                       .timeout_ms = timeout.count(),
                                       .inputs = description.inputs,
                                       .outputs = description.outputs,
                                       .is_blocking = options.is_blocking });

    call.observers.push_back([number](bool is_good) { recorder::retire(number, is_good); });
    if (options.is_blocking)
        call.on_trouble = [number] { recorder::add_traceback(number); };
}

WorkPtr Backend::track(const std::shared_ptr<Call> &call, const Description &description)
{
    const Operation &operation = description.operation;
    bool is_collective = !c10d::isP2POp(operation.type);
    uint64_t sequence = ++calls_;

    if (is_collective && recorder::is_enabled())
        record(*call, description, sequence);
    const char *title = is_gloo() ? operation.as_gloo : operation.as_weft;
    WorkPtr work = make_work(call, rank_, operation.type, sequence,
                             at::hasCallbacks() ? title : nullptr, description.inputs);
    if (is_collective && (call->buffers.has_copies() || call->second_step))
        remember_for_barrier(call);
    return work;
}

void Backend::remember_for_barrier(const std::shared_ptr<Call> &call)
{
    std::lock_guard lock(staged_mutex_);

    // Pruned whenever the list has doubled, since the program may keep any one of them for ever.
    if (staged_calls_.size() >= prune_staged_at_) {
        staged_calls_.erase(std::remove_if(staged_calls_.begin(), staged_calls_.end(),
                                           [](const auto &each) { return each.expired(); }),
                            staged_calls_.end());
        prune_staged_at_ = 2 * staged_calls_.size();
    }
    staged_calls_.push_back(call);
}

} // namespace weft_torch
