/* Loads kernels, launches them, and makes them give up. */
#include <stdlib.h>

#include "accel_gpu/gpu.h"
#include "common/float_sum.h"
#include "common/reciprocal.h"

struct gpu_kernel {
    struct gpu_kernel *next;
    void *handle;
    bool starts_early;
};

struct gpu_module {
    struct gpu_module *next;
    const void *image;
    void *handle;
    uint64_t context_id;
    struct gpu_kernel *kernels;
};

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;

const struct weft_kernel_image *gpu_image_for(const struct weft_kernel_image *images,
                                              const char *arch)
{
    while (images->arch && !gpu_vendor.image_serves(images->arch, arch))
        images++;
    return images->arch ? images : NULL;
}

/* A driver that is older than the machine code refuses it, and then takes the next image. */
static int load_image(const struct weft_kernel_image *image, const char *arch,
                      struct gpu_module *module)
{
    for (;;) {
        const struct weft_kernel_image *next = gpu_image_for(image + 1, arch);
        int error = gpu_driver.load_module(&module->handle, image->data);
        bool is_refused =
            error == GPU_INVALID_IMAGE || error == GPU_NO_BINARY || error == GPU_INVALID_SOURCE;
        if (!is_refused || !next || !gpu_is_machine_code(image))
            return error;
        image = next;
    }
}

static int module_of(struct gpu_device *device, const struct weft_kernel_image *image,
                     struct gpu_module **found)
{
    uint64_t context_id = gpu_vendor.context_id ? gpu_vendor.context_id(gpu_library()) : 0;
    struct gpu_module *module = device->modules;

    while (module && (module->image != image->data || module->context_id != context_id))
        module = module->next;
    if (module) {
        *found = module;
        return 0;
    }
    module = malloc(sizeof(*module));
    if (!module)
        return GPU_OUT_OF_MEMORY;
    *module = (struct gpu_module){ .next = device->modules,
                                   .image = image->data,
                                   .context_id = context_id };
    int error = load_image(image, device->arch, module);
    if (error) {
        free(module);
        return error;
    }
    *found = device->modules = module;
    return 0;
}

/* The source that machine code was made of says what its kernels can do. */
static bool starts_early(const struct weft_kernel_image *image, const char *arch, const char *name)
{
    while (image && gpu_is_machine_code(image))
        image = gpu_image_for(image + 1, arch);
    return image && gpu_vendor.starts_early &&
           gpu_vendor.starts_early(gpu_library(), image->data, name);
}

static int kernel_of(struct gpu_module *module, const char *name, bool is_early, void **found)
{
    struct gpu_kernel *kernel = module->kernels;
    void *handle;

    int error = gpu_driver.find_kernel(&handle, module->handle, name);
    if (error)
        return error;
    while (kernel && kernel->handle != handle)
        kernel = kernel->next;
    if (!kernel && (kernel = malloc(sizeof(*kernel)))) {
        *kernel = (struct gpu_kernel){ module->kernels, handle, is_early };
        module->kernels = kernel;
    }
    *found = kernel;
    return kernel ? 0 : GPU_OUT_OF_MEMORY;
}

weft_status gpu_load_kernel(void *context, const struct weft_kernel_image *images, const char *name,
                            void **kernel)
{
    const struct gpu *gpu = context;
    const struct weft_kernel_image *image = gpu_image_for(images, gpu->device->arch);
    struct gpu_module *module = NULL;

    if (!image)
        return gpu->services->fail(WEFT_DEVICE_ERROR, 0,
                                   "the kernel %s has not been built for %s; build its component "
                                   "with a compiler that knows that GPU",
                                   name, gpu->device->arch);
    struct gpu_scope scope = gpu_enter(gpu);
    pthread_mutex_lock(&lock);
    int error = scope.error ? scope.error : module_of(gpu->device, image, &module);
    error = error ? error
                  : kernel_of(module, name, starts_early(image, gpu->device->arch, name), kernel);
    pthread_mutex_unlock(&lock);
    gpu_leave(scope);
    return gpu_check(gpu, error, "load a kernel");
}

weft_status gpu_load_own_kernels(struct gpu *gpu)
{
    const struct {
        const char *name;
        void **kernel;
    } kernels[] = { { "weft_run_copies", &gpu->copier },
                    { "weft_run_float_sums", &gpu->adder },
                    { "weft_run_program", &gpu->interpreter },
                    { "weft_land_pieces", &gpu->lander } };
    weft_status status = WEFT_OK;

    for (size_t i = 0; i < sizeof(kernels) / sizeof(*kernels) && status == WEFT_OK; i++)
        status = gpu_load_kernel(gpu, gpu_vendor.interpreter, kernels[i].name, kernels[i].kernel);
    return status;
}

static weft_status launch_with(const struct gpu *gpu, const struct gpu_kernel *kernel, int blocks,
                               void **arguments, void **extra, weft_stream stream)
{
    struct gpu_scope scope = gpu_enter(gpu);
    int error = scope.error;

    if (!error && kernel->starts_early && gpu->config->early_launch)
        error = gpu_vendor.launch_early(
            &(struct gpu_launch){ kernel->handle, (unsigned)blocks, stream, arguments, extra });
    else if (!error)
        error = gpu_driver.launch(kernel->handle, (unsigned)blocks, 1, 1, WEFT_BLOCK_THREADS, 1, 1,
                                  0, stream, arguments, extra);
    gpu_leave(scope);
    return gpu_check(gpu, error, "launch a kernel");
}

weft_status gpu_launch_kernel(void *context, void *kernel, int blocks, void *argument,
                              weft_stream stream)
{
    return launch_with(context, kernel, blocks, &argument, NULL, stream);
}

weft_status gpu_launch_kernel_with(void *context, void *kernel, int blocks, void *argument,
                                   size_t bytes, weft_stream stream)
{
    void *extra[] = { GPU_ARGUMENT_BUFFER, argument, GPU_ARGUMENT_BYTES, &bytes, NULL };

    if (!gpu_vendor.takes_short_argument)
        return gpu_launch_kernel(context, kernel, blocks, argument, stream);
    return launch_with(context, kernel, blocks, NULL, extra, stream);
}

static void *kernel_for(const struct gpu *gpu, const struct weft_program_launch *launch)
{
    if (launch->program.only_copies)
        return gpu->copier;
    return is_float_sum(launch->type, launch->op) ? gpu->adder : gpu->interpreter;
}

weft_status gpu_run_program(void *context, struct weft_program_launch *launch, int blocks,
                            weft_stream stream)
{
    const struct gpu *gpu = context;

    launch->size = (uint8_t)weft_type_size(launch->type);
    launch->fp8_is_fnuz = gpu_is_fnuz(gpu->device);
    launch->reciprocal =
        launch->op == WEFT_AVG
            ? average_reciprocal(launch->type, (int)launch->nranks, launch->fp8_is_fnuz)
            : 0;
    launch->chain_inverse =
        launch->program.nchains > 1 ? weft_inverse_of(launch->program.chain_blocks) : 0;
    launch->width_inverse = weft_inverse_of(launch->program.width);
    launch->watchdog = (struct weft_watchdog){ gpu->abort_flag, gpu_spin_limit(gpu) };
    size_t bytes = offsetof(struct weft_program_launch, code) + WEFT_LAUNCH_CODE_BYTES(launch);
    return gpu_launch_kernel_with(context, kernel_for(gpu, launch), blocks, launch, bytes, stream);
}

/* A stream of high priority does not wait behind the application's usual ones. */
weft_status gpu_land(void *context, const struct weft_landing *landing)
{
    struct gpu *gpu = context;
    struct gpu_scope scope = gpu_enter(gpu);
    int error = scope.error;

    if (!error && !gpu->landing_stream)
        error = gpu_driver.create_stream_with_priority(&gpu->landing_stream,
                                                       GPU_STREAM_NON_BLOCKING, GPU_HIGH_PRIORITY);
    weft_status status = gpu_check(gpu, error, "make a stream");
    if (status == WEFT_OK)
        status = gpu_launch_kernel(gpu, gpu->lander, 1, (void *)landing, gpu->landing_stream);
    if (status == WEFT_OK)
        status = gpu_check(gpu, gpu_driver.synchronize(gpu->landing_stream),
                           "copy a put into its window");
    gpu_leave(scope);
    return status;
}

void gpu_abort(void *context)
{
    __atomic_compare_exchange_n(((struct gpu *)context)->abort_flag, &(uint32_t){ 0 },
                                WEFT_KERNEL_ABORTED, false, __ATOMIC_RELEASE, __ATOMIC_RELAXED);
}

weft_status gpu_health(void *context)
{
    const struct gpu *gpu = context;
    uint32_t flag = __atomic_load_n(gpu->abort_flag, __ATOMIC_ACQUIRE);

    if (flag == WEFT_KERNEL_TIMED_OUT)
        return gpu->services->fail(WEFT_TIMEOUT, 0,
                                   "a kernel on GPU %d has waited past kernel_timeout; see what "
                                   "the other ranks say, or raise it",
                                   gpu->device->ordinal);
    return flag ? gpu->services->fail(WEFT_INVALID_USAGE, 0,
                                      "the communicator's kernels have given up")
                : WEFT_OK;
}
