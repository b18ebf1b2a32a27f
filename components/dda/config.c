#include "dda/config.h"

#define SHARED WEFT_PARAM_SAME_ON_ALL_RANKS

#define LIMIT(member, fallback, what)                                                              \
    {                                                                                              \
        .name = #member, .type = WEFT_PARAM_SIZE, .offset = offsetof(struct dda_row, member),      \
        .flags = SHARED | WEFT_PARAM_MAY_BE_AUTO, .default_text = (fallback),                      \
        .help = "The largest " what "; 0 is never, and auto is coll.dda.threshold."                \
    }

#define CONDITION(member, what)                                                                    \
    {                                                                                              \
        .name = #member, .type = WEFT_PARAM_BOOL, .offset = offsetof(struct dda_row, member),      \
        .flags = SHARED, .default_text = "true", .help = "Whether it serves " what "."             \
    }

static const struct weft_param columns[] = {
    LIMIT(alltoall, "auto", "all-to-all"),
    LIMIT(allreduce, "auto", "all-reduce"),
    LIMIT(allgather, "auto", "all-gather"),
    LIMIT(reducescatter, "auto", "reduce-scatter"),
    LIMIT(others, "0", "of any other collective"),
    { .name = "min_ranks",
      .type = WEFT_PARAM_INT,
      .offset = offsetof(struct dda_row, min_ranks),
      .flags = SHARED,
      .default_text = "1",
      .min = 1,
      .help = "The fewest ranks that it serves." },
    { .name = "max_ranks",
      .type = WEFT_PARAM_INT,
      .offset = offsetof(struct dda_row, max_ranks),
      .flags = SHARED,
      .default_text = "256",
      .min = 1,
      .help = "The most; each rank keeps a descriptor and a mapping per peer." },
    CONDITION(in_group, "calls inside a group"),
    CONDITION(with_symmetric, "communicators that support symmetric windows"),
    CONDITION(with_implicit_order, "when launch_order_implicit is set"),
    { 0 },
};

#define RCCL_CONDITIONS                                                                            \
    "\"min_ranks\":8, \"in_group\":false, \"with_symmetric\":false, \"with_implicit_order\":false"

#define NO_LIMITS                                                                                  \
    "{\"alltoall\":\"unlimited\", \"allreduce\":\"unlimited\", \"allgather\":\"unlimited\","       \
    " \"reducescatter\":\"unlimited\", \"others\":\"unlimited\"}"

static const char default_rows[] =
    "{\"host\": " NO_LIMITS ", \"sm_\": " NO_LIMITS ","
    " \"gfx942\": {\"alltoall\":\"4M\", \"allreduce\":\"8M\", \"allgather\":\"8M\","
    "  \"reducescatter\":\"8M\", " RCCL_CONDITIONS "},"
    " \"gfx950\": {\"alltoall\":\"4M\", " RCCL_CONDITIONS "}}";

#define FIELD(member) .name = #member, .offset = offsetof(struct dda_config, member)

const struct weft_param dda_params[] = {
    { FIELD(enable), .type = WEFT_PARAM_BOOL, .flags = SHARED, .default_text = "true",
      .aliases = "RCCL_DDA_ENABLE", .help = "Whether to use direct access at all." },
    { FIELD(threshold), .type = WEFT_PARAM_SIZE, .flags = SHARED, .default_text = "64M",
      .aliases = "RCCL_DDA_THRESHOLD", .help = "What a limit of auto stands for." },
    { FIELD(launch_order_implicit), .type = WEFT_PARAM_BOOL, .flags = SHARED,
      .default_text = "false", .aliases = "NCCL_LAUNCH_ORDER_IMPLICIT",
      .help = "Turns off the rows whose with_implicit_order is false." },
    { FIELD(limits), .type = WEFT_PARAM_ROWS, .default_text = default_rows, .columns = columns,
      .row_size = sizeof(struct dda_row),
      .help = "The gate: a row per architecture, matched by its longest prefix." },
    { FIELD(chunk_bytes), .type = WEFT_PARAM_SIZE, .flags = SHARED, .default_text = "64K",
      .min = 256, .max = 16 << 20, .help = "What is staged per peer at a time, on the host." },
    { FIELD(one_shot_max), .type = WEFT_PARAM_SIZE, .flags = SHARED | WEFT_PARAM_MAY_BE_AUTO,
      .default_text = "auto",
      .help = "The largest reduction or GPU broadcast that is read whole; above it each rank takes "
              "a share." },
    { FIELD(mapped_min), .type = WEFT_PARAM_SIZE, .default_text = "2K",
      .help = "The smallest block that peers read in place from weft_mem_alloc memory; up to 480 "
              "bytes always go beside the flag." },
    { FIELD(single_copy_min), .type = WEFT_PARAM_SIZE, .default_text = "16K",
      .help = "The smallest block that peers may read from other memory with process_vm_readv." },
    { FIELD(streaming_min), .type = WEFT_PARAM_SIZE, .default_text = "4M",
      .help = "The smallest call whose result may be written past the caches." },
    { FIELD(adapt), .type = WEFT_PARAM_BOOL, .flags = SHARED, .default_text = "true",
      .help = "Time the host's calls, and use those two only where they prove faster." },
    { FIELD(scratch_bytes), .type = WEFT_PARAM_SIZE, .flags = SHARED, .default_text = "48M",
      .min = 256 << 10, .max = 64 << 20,
      .help = "The most GPU memory that a rank stages through." },
    { FIELD(flagged_max), .type = WEFT_PARAM_SIZE, .flags = SHARED, .default_text = "512K",
      .help =
          "On a GPU, the most that a rank receives with flags beside the data and no barrier." },
    { FIELD(always_stage), .type = WEFT_PARAM_BOOL, .default_text = "false",
      .help = "GPU ranks of one process stage what is in no window, as separate processes must." },
    { 0 },
};
