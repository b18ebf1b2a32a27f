#include "accel_gpu/gpu.h"

static const struct weft_loan_ops loan_ops = {
    .open = gpu_open_loans,
    .close = gpu_close_loans,
    .lend = gpu_lend,
    .holds = gpu_loan_holds,
    .recall = gpu_recall,
};

static const struct weft_memory_ops memory_ops = {
    .alloc = gpu_alloc,
    .free = gpu_free,
    .meet_peers = gpu_meet_peers,
    .share = gpu_share,
    .map = gpu_map,
    .unmap = gpu_unmap,
    .can_reach = gpu_can_reach,
    .examine = gpu_examine,
    .allocation_of = gpu_allocation_of,
    .export_dmabuf = gpu_export_dmabuf,
    .reserve = gpu_reserve,
    .release = gpu_release,
    .upload = gpu_upload,
    .download = gpu_download,
    .share_pinned = gpu_share_pinned,
    .map_virtual = gpu_map_virtual,
    .unmap_virtual = gpu_unmap_virtual,
    .has_virtual = gpu_has_virtual,
    .loans = &loan_ops,
};

static const struct weft_gpu_ops kernel_ops = {
    .current_device = gpu_current_device,
    .foresee_blocks = gpu_foresee_blocks,
    .capture_of = gpu_capture_of,
    .order = gpu_order,
    .begin = gpu_begin,
    .end = gpu_end,
    .query = gpu_query,
    .abort = gpu_abort,
    .health = gpu_health,
    .run_program = gpu_run_program,
    .bind_thread = gpu_bind_thread,
    .on_graph_end = gpu_on_graph_end,
    .load_kernel = gpu_load_kernel,
    .launch_kernel = gpu_launch_kernel,
    .launch_kernel_with = gpu_launch_kernel_with,
    .land = gpu_land,
};

static const char *architectures(void)
{
    return gpu_vendor.architectures;
}

static bool is_symmetric_by_default(void)
{
    return gpu_vendor.is_symmetric_by_default;
}

const struct weft_accel_ops gpu_ops = {
    .size = sizeof(gpu_ops),
    .properties = gpu_properties,
    .memory = &memory_ops,
    .gpu = &kernel_ops,
    .architectures = architectures,
    .is_symmetric_by_default = is_symmetric_by_default,
};

#define FIELD(member) .name = #member, .offset = offsetof(struct gpu_config, member)

const struct weft_param gpu_params[] = {
    { FIELD(library), .type = WEFT_PARAM_TEXT,
      .help = "The driver or runtime to load; empty finds it." },
    { FIELD(max_blocks), .type = WEFT_PARAM_INT, .default_text = "0", .max = GPU_MOST_BLOCKS,
      .aliases = "NCCL_MAX_CTAS",
      .help = "The most blocks in a kernel. 0 is 32, or 64 from 256 compute units, or fewer where "
              "ranks share a GPU." },
    { FIELD(min_blocks), .type = WEFT_PARAM_INT, .default_text = "0", .max = GPU_MOST_BLOCKS,
      .aliases = "NCCL_MIN_CTAS",
      .help = "What a long call may take at least, if max_blocks is 0. Short ones take fewer." },
    { FIELD(worker_blocks), .type = WEFT_PARAM_INT, .default_text = "64", .min = 1, .max = 64,
      .help = "A further limit on them, for the kernel that runs plans, sends and receives." },
    { FIELD(kernel_timeout), .type = WEFT_PARAM_REAL, .default_text = "0", .max = 1000000,
      .help = "Seconds after which a waiting kernel gives up by itself, with no help from the "
              "host; 0 never." },
    { FIELD(graph_mixing), .type = WEFT_PARAM_BOOL, .default_text = "true",
      .aliases = "NCCL_GRAPH_MIXING_SUPPORT",
      .help = "Order a communicator's graphs after each other and after its eager calls." },
    { FIELD(early_launch), .type = WEFT_PARAM_BOOL, .default_text = "true",
      .help = "From NVIDIA's sm_90 on, set a kernel up while the one before it is ending." },
    { FIELD(virtual_memory), .type = WEFT_PARAM_BOOL, .default_text = "true",
      .help = "Have weft_mem_alloc give virtual memory, which NCCL's device API needs." },
    { FIELD(map_captured), .type = WEFT_PARAM_BOOL, .default_text = "true",
      .aliases = "NCCL_GRAPH_REGISTER",
      .help = "Have the host's other processes map the buffers that a graph captures." },
    { FIELD(map_captured_virtual), .type = WEFT_PARAM_BOOL, .default_text = "false",
      .help = "Also if they are virtual memory of an unknown allocator, which must then not remap "
              "it." },
    { FIELD(map_registered), .type = WEFT_PARAM_BOOL, .default_text = "true",
      .aliases = "NCCL_LOCAL_REGISTER",
      .help = "Have the host's other processes map the buffers that are registered." },
    { 0 },
};
