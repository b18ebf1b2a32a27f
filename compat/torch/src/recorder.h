// The latest collectives of this process, for PyTorch's flight recorder. PyTorch does not let an
// extension write to its own ring, so weft_torch merges this one into its dumps.
#ifndef WEFT_TORCH_RECORDER_H
#define WEFT_TORCH_RECORDER_H

#include <torch/csrc/profiler/combined_traceback.h>

#include "buffers.h"

namespace weft_torch::recorder
{

struct Group {
    std::string name, description;
    std::vector<int64_t> ranks;
    int64_t last_enqueued = -1, last_completed = -1;
};

/** A list of tensors counts as the one that stacking them, or else joining them, would give. */
struct Shape {
    at::ScalarType type;
    at::DimVector sizes;
};

enum class Outcome {
    kOpen,
    kCompleted,
    kFailed
};

struct Entry {
    size_t group;
    const char *title;
    int64_t collective, sequence; // its number among the group's collectives, and among its calls
    int64_t created_ns, timeout_ms;
    std::optional<Shape> input, output;
    pthread_t thread;
    std::shared_ptr<torch::CapturedTraceback> traceback;
    Outcome outcome;
};

/**
 * Until this is called, nothing is recorded. A stack trace takes the GIL and a tenth of a short
 * call's time. So unless @p traces_all, a blocking call gets one only from add_traceback().
 */
void enable(size_t most_entries, bool traces_all);
bool is_enabled();

size_t add_group();
void set_ranks(size_t group, const std::vector<int64_t> &ranks);

struct Start {
    size_t group;
    const std::string &group_name, &group_description;
    const char *title;
    int64_t collective, sequence, timeout_ms;
    TensorList inputs, outputs;
    bool is_blocking;
};

/** Returns the number to retire it by. */
size_t record(const Start &call);
void add_traceback(size_t number);
void retire(size_t number, bool has_completed);

struct Snapshot {
    std::vector<Group> groups;
    std::vector<Entry> entries; // the oldest first
};

Snapshot snapshot();

} // namespace weft_torch::recorder

#endif
