/* One communicator's hold on a GPU. The files beside this one each do one job on it. */
#ifndef WEFT_GPU_GPU_H
#define WEFT_GPU_GPU_H

#include <pthread.h>

#include "accel_gpu/driver.h"

#define GPU_MOST_BLOCKS 256

struct gpu_config {
    const char *library;
    int64_t max_blocks, min_blocks, worker_blocks;
    double kernel_timeout;
    bool graph_mixing, early_launch;
    bool virtual_memory, map_captured, map_captured_virtual, map_registered;
};

struct gpu {
    const struct weft_services *services;
    const struct gpu_config *config;
    struct gpu_device *device;
    const struct weft_layout *layout; /* NULL before meet_peers */
    int max_blocks, program_blocks;
    bool shares_device, has_peer_in_process;
    bool *is_peer_too_many; /* per rank: the driver gives this GPU no access to that one */
    void *copier, *adder, *interpreter; /* each runs the programs of those before it too */
    void *lander;
    void *landing_stream;         /* NULL until it is needed */
    uint32_t *abort_flag;         /* pinned */
    void *side_stream;            /* or NULL */
    struct gpu_segment *segments; /* by rank, after share_pinned */
    _Atomic size_t reserved_bytes;
    struct gpu_arena *arena;   /* that the next window takes its addresses from, or NULL */
    struct gpu_lender *lender; /* NULL unless loans are open */

    /* order.c */
    void *last_event; /* after the latest launch, of a stream or of a graph */
    void *tie_event;
    void *last_stream;
    bool has_launched, has_graphs;
    struct gpu_capture {
        unsigned long long id;
        void *stream;      /* of the latest call in it */
        void *tip;         /* the latest launch in it */
        void *record_node; /* of last_event, after that */
    } captures[4];
};

/* driver.c */

/** The application's own copy comes first. With @p only_loaded, there is no second choice. */
bool gpu_load(const struct gpu_config *config, bool only_loaded);
bool gpu_load_later_calls(void);
bool gpu_load_virtual_calls(void);
const char *gpu_load_error(void);
void *gpu_library(void);

/** WEFT_OK if @p error is 0; otherwise an error that says what could not be done. */
weft_status gpu_check(const struct gpu *gpu, int error, const char *doing);

/** Every run of driver calls stands between these two. They also lift the rules of capture. */
struct gpu_scope {
    int error, before, mode;
};
struct gpu_scope gpu_enter(const struct gpu *gpu);
void gpu_leave(struct gpu_scope scope);

weft_status gpu_bind_thread(void *context);

/* device.c */

int gpu_current_device(const void *config, bool or_first);
int gpu_foresee_blocks(const void *config, void *context, int sharers);
weft_status gpu_open(const struct weft_services *services, const void *config, void **context);
void gpu_close(void *context);
const char *gpu_detail(void *context);
void gpu_properties(void *context, struct weft_accel_properties *properties);
bool gpu_can_reach(void *context, const char *bus_id);
weft_status gpu_meet_peers(void *context, struct weft_team *team);

/* memory.c */

weft_status gpu_alloc(void *context, size_t bytes, void **pointer);
bool gpu_has_virtual(void *context);
weft_status gpu_free(void *context, void *pointer);
weft_status gpu_reserve(void *context, enum weft_space space, size_t bytes, void **pointer);
void gpu_release(void *context, enum weft_space space, void *pointer);
weft_status gpu_upload(void *context, void *to, const void *from, size_t bytes);
weft_status gpu_download(void *context, void *to, const void *from, size_t bytes);
weft_status gpu_examine(void *context, const void *pointer, size_t bytes, unsigned *reach);
bool gpu_allocation_of(void *context, const void *pointer, void **base, size_t *bytes);
bool gpu_export_dmabuf(void *context, const void *pointer, size_t bytes, int *fd, uint64_t *offset);
bool gpu_share(void *context, const void *pointer, size_t bytes, struct weft_shared *shared);
weft_status gpu_map(void *context, int rank, const struct weft_shared *shared, void **base);
void gpu_unmap(void *context, void *base, size_t bytes);

/* virtual_window.c */

weft_status gpu_map_virtual(void *context, struct weft_team *team, void *buffer, size_t bytes,
                            const bool *wanted, char **addresses, void **mapping);
void gpu_unmap_virtual(void *context, void *mapping);

/* lender.c */

weft_status gpu_open_loans(void *context, struct weft_team *team);
void gpu_close_loans(void *context);
const struct weft_window *gpu_lend(void *context, const void *buffer, size_t bytes,
                                   bool is_for_graph);
bool gpu_loan_holds(void *context, const struct weft_window *window, const void *buffer,
                    size_t bytes);
void gpu_recall(void *context, const struct weft_window *window, double seconds);

/* shared_pinned.c */

weft_status gpu_share_pinned(void *context, struct weft_team *team, size_t bytes,
                             const bool *wanted, void **segments);
void gpu_unshare_pinned(struct gpu *gpu);

/* order.c */

weft_status gpu_capture_of(void *context, weft_stream stream, uint64_t *capture);
weft_status gpu_order(void *context, weft_stream first, weft_stream second);
weft_status gpu_begin(void *context, weft_stream stream);
weft_status gpu_end(void *context, weft_stream stream);
weft_status gpu_query(void *context);
weft_status gpu_on_graph_end(void *context, weft_stream stream, void (*call)(void *),
                             void *argument);

/* launch.c */

/** NULL if none of @p images serves @p arch. */
const struct weft_kernel_image *gpu_image_for(const struct weft_kernel_image *images,
                                              const char *arch);

/** Of NVIDIA's, which has PTX behind it in its table. */
static inline bool gpu_is_machine_code(const struct weft_kernel_image *image)
{
    return __builtin_strncmp(image->arch, "sass_", 5) == 0;
}

weft_status gpu_load_kernel(void *context, const struct weft_kernel_image *images, const char *name,
                            void **kernel);
weft_status gpu_launch_kernel(void *context, void *kernel, int blocks, void *argument,
                              weft_stream stream);
weft_status gpu_launch_kernel_with(void *context, void *kernel, int blocks, void *argument,
                                   size_t bytes, weft_stream stream);
weft_status gpu_load_own_kernels(struct gpu *gpu);
weft_status gpu_run_program(void *context, struct weft_program_launch *launch, int blocks,
                            weft_stream stream);
weft_status gpu_land(void *context, const struct weft_landing *landing);
void gpu_abort(void *context);
weft_status gpu_health(void *context);

static inline uint64_t gpu_spin_limit(const struct gpu *gpu)
{
    return (uint64_t)(gpu->config->kernel_timeout * (double)gpu_vendor.ticks_per_second);
}

static inline bool gpu_is_fnuz(const struct gpu_device *device)
{
    return __builtin_strncmp(device->arch, "gfx94", 5) == 0;
}

/* ops.c */

extern const struct weft_param gpu_params[];
extern const struct weft_accel_ops gpu_ops;

#define GPU_COMPONENT(name_, summary_)                                                             \
    {                                                                                              \
        .size = sizeof(struct weft_component), .abi = WEFT_ACCEL_ABI, .kind = "accel",             \
        .name = (name_), .priority = 50, .summary = (summary_), .params = gpu_params,              \
        .param_size = sizeof(struct weft_param), .config_size = sizeof(struct gpu_config),         \
        .open = gpu_open, .close = gpu_close, .detail = gpu_detail, .ops = &gpu_ops,               \
    }

#endif
