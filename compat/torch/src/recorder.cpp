#include "recorder.h"

namespace weft_torch::recorder
{
namespace
{

struct Ring {
    std::mutex mutex;
    std::vector<Group> groups;
    std::vector<Entry> entries; // number n is at n % capacity
    size_t capacity = 0, recorded = 0;
    bool traces_all = false;
};

Ring &ring = *new Ring; // its tracebacks cannot be freed once Python has gone

void describe(TensorList tensors, std::optional<Shape> &described)
{
    if (tensors.empty()) {
        described.reset();
        return;
    }
    Shape &shape = described ? *described : described.emplace();
    shape.type = tensors[0].scalar_type();
    shape.sizes.assign(tensors[0].sizes().begin(), tensors[0].sizes().end());
    if (tensors.size() == 1)
        return;

    int64_t total = 0;
    bool are_alike = true;
    for (const auto &each : tensors) {
        total += each.numel();
        are_alike &= each.sizes() == tensors[0].sizes();
    }
    if (are_alike)
        shape.sizes.insert(shape.sizes.begin(), static_cast<int64_t>(tensors.size()));
    else
        shape.sizes = { total };
}

std::shared_ptr<torch::CapturedTraceback> python_stack()
{
    return torch::CapturedTraceback::gather(true, false, false);
}

// Null once a later entry has taken its place. The caller holds the lock.
Entry *entry_of(size_t number)
{
    return ring.recorded - number > ring.capacity ? nullptr : &ring.entries[number % ring.capacity];
}

} // namespace

void enable(size_t most_entries, bool traces_all)
{
    ring.traces_all = traces_all;
    ring.capacity = most_entries;
}

bool is_enabled()
{
    return ring.capacity != 0;
}

size_t add_group()
{
    std::lock_guard lock(ring.mutex);

    ring.groups.emplace_back();
    return ring.groups.size() - 1;
}

void set_ranks(size_t group, const std::vector<int64_t> &ranks)
{
    std::lock_guard lock(ring.mutex);
    ring.groups[group].ranks = ranks;
}

size_t record(const Start &call)
{
    auto now = std::chrono::system_clock::now().time_since_epoch();
    auto traceback = ring.traces_all || !call.is_blocking ? python_stack() : nullptr;
    std::lock_guard lock(ring.mutex);
    Group &group = ring.groups[call.group];

    if (group.last_enqueued < 0) { // PyTorch names a group only after it is made
        group.name = call.group_name;
        group.description = call.group_description;
    }
    group.last_enqueued = call.sequence;
    if (ring.entries.size() < ring.capacity)
        ring.entries.emplace_back();

    // Written in place, since a short call would notice the copies.
    Entry &entry = ring.entries[ring.recorded % ring.capacity];
    entry.group = call.group;
    entry.title = call.title;
    entry.collective = call.collective;
    entry.sequence = call.sequence;
    entry.created_ns = std::chrono::nanoseconds(now).count();
    entry.timeout_ms = call.timeout_ms;
    describe(call.inputs, entry.input);
    describe(call.outputs, entry.output);
    entry.thread = pthread_self();
    entry.traceback.swap(traceback);
    entry.outcome = Outcome::kOpen;
    return ring.recorded++;
}

void add_traceback(size_t number)
{
    auto traceback = python_stack();
    std::lock_guard lock(ring.mutex);

    if (Entry *entry = entry_of(number))
        entry->traceback.swap(traceback);
}

void retire(size_t number, bool has_completed)
{
    std::lock_guard lock(ring.mutex);
    Entry *entry = entry_of(number);

    if (!entry)
        return;
    int64_t &last = ring.groups[entry->group].last_completed;
    entry->outcome = has_completed ? Outcome::kCompleted : Outcome::kFailed;
    if (has_completed)
        last = std::max(last, entry->sequence);
}

Snapshot snapshot()
{
    std::lock_guard lock(ring.mutex);
    Snapshot copy = { .groups = ring.groups };

    for (size_t number = ring.recorded - ring.entries.size(); number < ring.recorded; number++)
        copy.entries.push_back(ring.entries[number % ring.capacity]);
    return copy;
}

} // namespace weft_torch::recorder
