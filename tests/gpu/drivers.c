/* Habits of the CUDA driver and of HIP's runtime, which the double shares. */
#include <dlfcn.h>
#include <unistd.h>

#include "exec/gpu/executor.h"
#include "gpu/ranks.h"

static weft_comm *comms[2];

/* Two ranks with a GPU each. */
static struct gpu_double *open_pair(const char *make)
{
    if (real_gpu())
        test_skip("it needs the double");
    setenv("GPU_DOUBLE_DEVICES", "2", 1);
    equip(make);
    REQUIRE(client_bind(1) && client_stream(&own[1].stream) && client_bind(0));
    REQUIRE_OK(weft_comm_init_all(comms, 2, (int[]){ 0, 1 }));
    return gpu_double_state();
}

static void reduce_on_both(size_t count)
{
    for (int rank = 0; rank < 2; rank++)
        REQUIRE_OK(
            all_reduce(&(struct rank){ .rank = rank, .comm = comms[rank] }, count, WEFT_INT8));
}

static void close_pair(void)
{
    for (int rank = 0; rank < 2; rank++)
        CHECK_STATUS(outcome(&(struct rank){ .rank = rank, .comm = comms[rank] }), WEFT_OK);
    for (int rank = 0; rank < 2; rank++)
        CHECK_STATUS(weft_comm_destroy(comms[rank]), WEFT_OK);
}

TEST(double_gpu, a_dma_buf_from_the_middle_of_an_allocation_has_the_right_offset_on_rocm)
{
    uint64_t offset;
    char byte = 0;
    int fd;

    open_pair("hip");
    const struct weft_accel *accel = &comms[0]->accel;
    char *middle = own[0].buffer + (3 << 20) + 123;
    *middle = 'x';
    REQUIRE(accel->memory->export_dmabuf(accel->context, middle, 4096, &fd, &offset));
    CHECK(pread(fd, &byte, 1, (off_t)offset) == 1 && byte == 'x');
    close_pair();
}

TEST(double_gpu, on_hip_a_watchdogs_poll_leaves_a_capture_valid_and_its_graph_is_straight)
{
    struct gpu_double *twin = open_pair("hip");
    weft_status error;
    void *graphs[2];

    reduce_on_both(64);
    for (int rank = 0; rank < 2; rank++)
        REQUIRE(client_begin_capture(own[rank].stream) &&
                client_copy(own[rank].buffer, own[rank].mirror, 64, own[rank].stream));
    for (int call = 0; call < 3; call++) {
        reduce_on_both(64);
        CHECK(weft_comm_get_async_error(comms[0], &error) == WEFT_OK && error == WEFT_OK);
        REQUIRE(client_copy(own[0].mirror, own[0].buffer, 64, own[0].stream));
    }
    for (int rank = 0; rank < 2; rank++)
        REQUIRE(client_end_capture(own[rank].stream, &graphs[rank]) &&
                client_replay(graphs[rank], own[rank].stream));
    CHECK(twin->branched_graphs == 0);
    close_pair();
}

TEST(double_gpu, on_hip_calls_export_no_ipc_handle_for_a_buffer_that_they_have_seen)
{
    struct gpu_double *twin = open_pair("hip");

    reduce_on_both(1 << 20);
    long exports = twin->ipc_exports;
    for (int call = 0; call < 5; call++)
        reduce_on_both(1 << 20);
    CHECK(exports > 0 && twin->ipc_exports == exports);
    close_pair();
}

TEST(double_gpu, kernels_are_loaded_again_after_a_device_reset)
{
    open_pair("cuda");
    close_pair();
    int (*reset)(int device) =
        dlsym(dlopen(getenv("WEFT_ACCEL_CUDA_LIBRARY"), RTLD_NOW), "cuDevicePrimaryCtxReset_v2");
    REQUIRE(reset && reset(0) == 0);
    open_pair("cuda");
    reduce_on_both(64);
    close_pair();
}

static long early_launches_of_a_call(void)
{
    struct gpu_double *twin = open_pair("cuda");
    long before = twin->early_launches;

    reduce_on_both(64);
    close_pair();
    return twin->early_launches - before;
}

TEST(double_gpu, on_cuda_kernels_are_launched_early_unless_that_is_turned_off)
{
    CHECK(early_launches_of_a_call() == 2);
    setenv("WEFT_COLL", "^dda", 1);
    CHECK(early_launches_of_a_call() == 2);
    setenv("WEFT_ACCEL_CUDA_EARLY_LAUNCH", "false", 1);
    CHECK(early_launches_of_a_call() == 0);
}

/* Else the fences of the application's other kernels would wait for their traffic. */
TEST(double_gpu, on_cuda_kernels_run_in_the_remote_memory_domain)
{
    CHECK(early_launches_of_a_call() == 2 && gpu_double_state()->remote_launches == 2);
    setenv("WEFT_COLL", "^dda", 1);
    CHECK(early_launches_of_a_call() == 2 && gpu_double_state()->remote_launches == 4);
}

TEST(double_gpu, plans_get_64_blocks_on_a_gpu_as_large_as_the_mi300x)
{
    setenv("GPU_DOUBLE_UNITS", "304", 1);
    open_pair("hip");
    CHECK(comms[0]->gpu->fifos->blocks == 64);
    close_pair();
}

/* PyTorch asks for the last error after each of its own launches. */
TEST(double_gpu, asking_about_a_gpu_that_the_process_does_not_see_leaves_no_error_in_hip)
{
    open_pair("hip");
    const struct weft_accel *accel = &comms[0]->accel;
    int (*last_error)(void) =
        dlsym(dlopen(getenv("WEFT_ACCEL_HIP_LIBRARY"), RTLD_NOW), "hipGetLastError");

    CHECK(accel->memory->can_reach(accel->context, "0000:01:00.0"));
    CHECK(last_error && last_error() == 0);
    close_pair();
}

TEST(double_gpu, a_driver_that_cannot_capture_an_early_launch_gets_none)
{
    setenv("GPU_DOUBLE_DRIVER", "12020", 1);
    CHECK(early_launches_of_a_call() == 0);
}

TEST(double_gpu, a_vendors_kernel_that_does_not_await_the_stream_is_not_launched_early)
{
    const char *built = test_format("%s/tests/coll_push", test_build_dir());

    setenv("GPU_DOUBLE_KERNELS", test_format("%s/kernels/cpu.so", built), 1);
    struct gpu_double *twin = open_pair("cuda");
    const struct weft_accel *accel = &comms[0]->accel;
    const struct weft_kernel_image images[] = {
        { "sm_90", test_run("cat %s/kernels/*.sm_90", built).out }, { 0 }
    };
    char argument[4096] = { 0 };
    void *kernel, *graph;

    CHECK_HAS(images->data, ".entry push_all_gather");
    REQUIRE_OK(accel->gpu->load_kernel(accel->context, images, "push_all_gather", &kernel));
    REQUIRE(client_begin_capture(own[0].stream));
    REQUIRE_OK(accel->gpu->launch_kernel(accel->context, kernel, 1, argument, own[0].stream));
    REQUIRE(client_end_capture(own[0].stream, &graph));
    CHECK(twin->launches == 1 && twin->early_launches == 0);
    client_destroy_graph(graph);
    close_pair();
}

/* compute-sanitizer would count each as an error of the program. */
TEST(double_gpu, on_cuda_a_right_call_makes_no_query_that_the_driver_refuses)
{
    struct gpu_double *twin = open_pair("cuda");

    reduce_on_both(1 << 20);
    close_pair();
    CHECK(twin->refused_queries == 0);
}

TEST(double_gpu, more_ranks_on_a_gpu_than_hip_has_queues_are_refused)
{
    weft_comm *five[5];

    if (real_gpu())
        test_skip("it needs the double");
    equip("hip");
    unsetenv("GPU_MAX_HW_QUEUES");
    CHECK_FAILS(weft_comm_init_all(five, 5, (int[5]){ 0 }), WEFT_INVALID_USAGE,
                "GPU_MAX_HW_QUEUES=32");
}

static weft_status (*real_connect)(void *context, int device, void *handle, void **link);
static _Atomic int connects, connects_with_context;

static weft_status connect_as_a_plugin(void *context, int device, void *handle, void **link)
{
    int (*current)(int *device) =
        dlsym(dlopen(getenv("WEFT_ACCEL_CUDA_LIBRARY"), RTLD_NOW), "cuCtxGetDevice");
    int gpu;

    connects++;
    connects_with_context += current(&gpu) == 0;
    return real_connect(context, device, handle, link);
}

static void watch_connections(struct rank *self)
{
    REQUIRE_OK(job_create(self, job_on_host(self->rank, NULL)));
    if (self->rank == 0) {
        struct weft_net_ops *net = &weft_net_between(self->comm, 1)->ops.net;
        real_connect = net->connect;
        net->connect = connect_as_a_plugin;
    }
    REQUIRE_OK(all_reduce(self, 64, WEFT_INT8));
    CHECK_STATUS(outcome(self), WEFT_OK);
}

TEST(double_gpu, a_net_is_driven_on_a_thread_that_has_the_gpus_context)
{
    if (real_gpu())
        test_skip("it needs the double");
    equip("cuda");
    job_run((struct job){
        .nranks = 2, .as_threads = true, .creates_itself = true, .run = watch_connections });
    CHECK(connects > 0 && connects_with_context == connects);
}

/* How many modules the driver has to compile for a first call. */
static long compiled_modules(void)
{
    if (test_run("grep 'GPU_ASSEMBLES += 90' %s/gpu/compilers.mk", test_build_dir()).status)
        test_skip("this build has no ptxas");
    struct gpu_double *twin = open_pair("cuda");

    reduce_on_both(64);
    close_pair();
    CHECK(twin->early_launches == 2);
    return twin->compiled_modules;
}

TEST(double_gpu, a_gpu_that_the_build_has_machine_code_for_compiles_nothing)
{
    CHECK(compiled_modules() == 0);
}

TEST(double_gpu, a_driver_that_refuses_the_machine_code_gets_ptx)
{
    setenv("GPU_DOUBLE_REFUSES_CUBINS", "1", 1);
    CHECK(compiled_modules() > 0);
}
