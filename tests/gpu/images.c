/* What can be known of the kernels' images, and of the AMD side, without a GPU. */
#include <unistd.h>

#include "harness/harness.h"

#define IMAGES "{hip_interpreter,dda_kernels}.gfx{90a,942,950}"

/* Runs @p command in the kernels' folder, with $llvm leading to the tools of their compiler. */
static const char *inspect(const char *command)
{
    if (access(test_format("%s/gpu/dda_kernels.gfx950", test_build_dir()), F_OK) != 0)
        test_skip("no compiler here builds for gfx950");
    struct command_result result =
        test_run("cd %s/gpu && llvm=$(dirname \"$($(awk '/gfx942/ { print $3 }' compilers.mk) "
                 "-print-prog-name=llvm-objdump)\")/llvm bash %s",
                 test_build_dir(), test_write("inspect.sh", command));
    CHECKF(!*result.err, "%s", result.err);
    return result.out;
}

TEST(amd, the_gfx942_barrier_writes_back_and_invalidates_at_system_scope)
{
    const char *used = inspect("$llvm-objdump --disassemble-symbols=weft_dda dda_kernels.gfx942 | "
                               "grep -o 'buffer_.* sc1\\|s_barrier' | sort -u");

    CHECK_HAS(used, "buffer_wbl2 sc0 sc1");
    CHECK_HAS(used, "buffer_inv sc0 sc1");
    CHECK_HAS(used, "s_barrier");
}

/* A spin ends its turn with a sleep, and an acquire would come soon after its load. */
TEST(amd, a_spin_invalidates_no_cache)
{
    CHECK_HAS(inspect("$llvm-objdump -d dda_kernels.gfx942 hip_interpreter.gfx942 | awk '"
                      "/_load_dword.* sc0 sc1/ { load = NR } /s_sleep/ { spins++ } "
                      "/buffer_inv/ && NR - load < 4 { acquires++ } "
                      "END { print (spins > 0), \"spin,\", acquires + 0, \"acquire\" }'"),
              "1 spin, 0 acquire");
}

TEST(amd, every_image_is_one_that_rocm_6_2_loads_and_spills_nothing_to_memory)
{
    /* Version 5 of the code object is ABI version 3. */
    CHECK(test_count(inspect("$llvm-readelf -h " IMAGES " | grep 'ABI Version: *3$'"), "\n") == 6);
    CHECK(test_count(inspect("$llvm-readelf --notes " IMAGES " | "
                             "grep -E '(private_segment_fixed_size|vgpr_spill_count): *0$'"),
                     "\n") == 18);
}

/* The one load is that of a long program, which the host has written before the launch. */
TEST(nvidia, a_kernel_that_starts_early_touches_no_memory_before_it_awaits_the_stream)
{
    CHECK_HAS(inspect("awk '/[.]entry/ { is_early = 1; kernels++ } "
                      "/griddepcontrol.wait/ { waits += is_early; is_early = 0 } "
                      "is_early && $1 ~ /^(ld|st|atom|red)[.]/ && $1 !~ /param|shared/ "
                      "{ before = before FILENAME \":\" $1 } "
                      "END { print kernels, \"kernels,\", waits, \"wait,\", before \".\" }' "
                      "*.sm_90 | sed 's/volatile[.a-z0-9]*[.]$/volatile./'"),
              "4 kernels, 4 wait, cuda_interpreter.sm_90:ld.volatile.\n");
}

TEST(amd, the_constants_are_those_of_hips_header)
{
    static const char *const pairs[][2] = {
        { "HIP_UNITS", "hipDeviceAttributeMultiprocessorCount" },
        { "HIP_PAGEABLE", "hipDeviceAttributePageableMemoryAccess" },
        { "HIP_FINE_GRAINED", "hipDeviceMallocFinegrained" },
        { "HIP_PINNED_COHERENT", "hipHostMallocCoherent" },
        { "GPU_OUT_OF_MEMORY", "hipErrorOutOfMemory" },
        { "GPU_NOT_READY", "hipErrorNotReady" },
        { "GPU_PEER_ACCESS_ALREADY_ENABLED", "hipErrorPeerAccessAlreadyEnabled" },
        { "GPU_POINTER_ON_DEVICE", "HIP_POINTER_ATTRIBUTE_DEVICE_POINTER" },
        { "GPU_POINTER_HOST_ADDRESS", "HIP_POINTER_ATTRIBUTE_HOST_POINTER" },
        { "GPU_PINNED_PORTABLE_MAPPED", "(hipHostMallocPortable | hipHostMallocMapped)" },
        /* It was 0 in headers older than the runtimes that Weft loads. */
        { "GPU_IPC_ENABLE_PEERS", "(HIP_VERSION_MAJOR < 6 ? 1 : hipIpcMemLazyEnablePeerAccess)" },
        { "GPU_POINTER_BUFFER_ID", "HIP_POINTER_ATTRIBUTE_BUFFER_ID" },
        { "GPU_REPLACE_TIPS", "hipStreamSetCaptureDependencies" },
        { "GPU_STREAM_NON_BLOCKING", "hipStreamNonBlocking" },
        { "GPU_EVENT_NO_TIMING", "hipEventDisableTiming" },
        { "GPU_CAPTURE_MODE_RELAXED", "hipStreamCaptureModeRelaxed" },
        { "sizeof(struct gpu_ipc_handle)", "sizeof(hipIpcMemHandle_t)" },
    };
    const char *source = "#include <hip/hip_runtime_api.h>\n#include "
                         "\"accel_gpu/hip/constants.h\"\n#include \"accel_gpu/driver.h\"\n";

    if (test_run("echo '#include <hip/hip_runtime_api.h>' | cc -D__HIP_PLATFORM_AMD__ "
                 "-I/opt/rocm/include -E -")
            .status)
        test_skip("HIP's header is not installed");
    for (size_t i = 0; i < LENGTH(pairs); i++)
        source = test_format("%s_Static_assert((int)%s == (int)%s, \"%s\");\n", source, pairs[i][0],
                             pairs[i][1], pairs[i][0]);
    struct command_result result = test_run(
        "cc -D__HIP_PLATFORM_AMD__ -I/opt/rocm/include -Iinclude -Icomponents -fsyntax-only %s",
        test_write("constants.c", source));
    CHECKF(result.status == 0, "%s", result.err);
}

TEST(amd, with_no_gpu_each_component_steps_aside_with_its_reason)
{
    if (access("/dev/kfd", F_OK) == 0 || access("/dev/nvidiactl", F_OK) == 0)
        test_skip("this machine has a GPU");
    const char *info = test_run("$weft info").out;
    const char *needed = test_run("readelf -d %s/lib/libweft.so", test_build_dir()).out;

    CHECK_HAS(info, "unavailable  the CUDA driver does not load: libcuda.so.1");
    /* With HIP installed, this also shows that it has every call that is looked up. */
    CHECK(strstr(info, "no GPU: the HIP runtime gives hipError") ||
          strstr(info, "the HIP runtime does not load"));
    CHECK(strstr(needed, "libltdl") && !strstr(needed, "cuda") && !strstr(needed, "hip"));
    CHECK_HAS(test_run("WEFT_ACCEL=cuda $weft perf barrier").err, "libcuda.so.1");
}
