/* What can be known of the kernels' images, and of the AMD side, without a GPU. */
#include <unistd.h>

#include "harness/harness.h"

/* The command with which the build compiles kernels for @p arch. */
static const char *compiler_for(const char *arch)
{
    const char *command =
        test_run("sed -n 's/^GPU_COMPILE_%s := //p' %s/gpu/compilers.mk | tr -d '\\n'", arch,
                 test_build_dir())
            .out;

    if (!*command)
        test_skip("no compiler here builds for %s", arch);
    return command;
}

TEST(images, no_kernel_for_any_target_has_a_fault_in_its_machine_code)
{
    compiler_for("gfx950");
    struct command_result result = test_run("tests/gpu/images/check.sh %s/gpu", test_build_dir());
    char *rest;

    CHECKF(strtol(result.out, &rest, 10) >= 15 && strcmp(rest, " images\n") == 0, "%s%s",
           result.out, result.err);
}

TEST(images, the_check_finds_each_fault_that_is_planted)
{
    static const struct {
        const char *arch, *body, *fault;
    } cases[] = {
        { "gfx942", "__asm__ volatile(\"buffer_wbl2 sc0 sc1\" ::: \"memory\"); *at = 1;",
          "does not wait for a write-back" },
        { "gfx942", "__builtin_amdgcn_fence(__ATOMIC_ACQUIRE, \"agent\"); *at = 1;",
          "has a fence short of system scope" },
        { "gfx90a", "*(volatile weft_line *)at = *(volatile weft_line *)(at + 8);",
          "waits for each line by itself" },
        { "gfx942", "while (!__atomic_load_n(at, __ATOMIC_ACQUIRE)) weft_relax();",
          "invalidates the caches in a spin" },
        { "gfx950", "volatile char *stack = __builtin_alloca(*at); *stack = 1;",
          "has a dynamic stack" },
        { "gfx950", "volatile int array[64]; array[*at] = 1;", "keeps variables in memory" },
        { "sm_80", "__asm__ volatile(\"ld.acquire.gpu.u64 %0, [%1];\" : \"=l\"(*at) : \"l\"(at));",
          "polls short of system scope" },
        { "sm_90", "*at = 1; weft_await_stream();", "touches memory before it awaits the stream" },
        { "sm_90", "", "never awaits the stream" },
    };

    for (size_t i = 0; i < LENGTH(cases); i++) {
        const char *source =
            test_write("planted.c", test_format("#include <weft/device/platform.h>\n"
                                                "typedef uint64_t *address;\n"
                                                "WEFT_EARLY_KERNEL(planted, address, given)\n"
                                                "{ uint64_t *at = *given; %s }\n",
                                                cases[i].body));
        struct command_result result = test_run(
            "at=%s/%zu && mkdir $at && cp %s/gpu/compilers.mk $at && %s -O3 -ffreestanding "
            "-nogpulib -Iinclude %s -o $at/planted.%s && tests/gpu/images/check.sh $at",
            test_scratch_dir(), i, test_build_dir(), compiler_for(cases[i].arch), source,
            cases[i].arch);
        CHECKF(strstr(result.out, cases[i].fault), "not \"%s\" but %s%s", cases[i].fault,
               result.out, result.err);
    }
}

/* AMD's sequences are those of the memory models in LLVM's guide to the AMDGPU back end. */
TEST(images, each_fence_and_poll_has_the_scope_that_its_protocol_needs)
{
    static const char cdna2[] =
        "release: store buffer_wbl2 wait store\n"
        "release_to_device: store buffer_wbl2 wait store\n"
        "release_earlier_kernels: buffer_wbl2 wait store\n"
        "release_to_block: store wait store\n"
        "acquire: load.sys wait buffer_invl2 buffer_wbinvl1_vol store\n"
        "acquire_line: load.sys load.sys wait buffer_invl2 buffer_wbinvl1_vol store\n"
        "barrier: store wait s_barrier\n"
        "two_lines: store store store store\n";
    static const char cdna3[] = "release: store buffer_wbl2.sys wait store.sys\n"
                                "release_to_device: store buffer_wbl2.sys wait store.sys\n"
                                "release_earlier_kernels: buffer_wbl2.sys wait store.sys\n"
                                "release_to_block: store wait store.sys\n"
                                "acquire: load.sys wait buffer_inv.sys store\n"
                                "acquire_line: load.sys load.sys wait buffer_inv.sys store\n"
                                "barrier: store wait s_barrier\n"
                                "two_lines: store.sys store.sys store.sys store.sys\n";
    static const char ptx[] = "release: st fence.acq_rel.sys st.volatile\n"
                              "release_to_device: st fence.acq_rel.gpu st.volatile\n"
                              "release_earlier_kernels: st.volatile\n"
                              "release_to_block: st fence.acq_rel.cta st.volatile\n"
                              "acquire: ld.acquire.sys st\n"
                              "acquire_line: ld.acquire.sys st\n"
                              "barrier: st bar.sync\n"
                              "two_lines: st.volatile st.volatile\n";
    static const char *const targets[][2] = {
        { "sm_80", ptx },    { "sm_90", ptx },    { "gfx90a", cdna2 },
        { "gfx942", cdna3 }, { "gfx950", cdna3 },
    };

    for (size_t i = 0; i < LENGTH(targets); i++)
        CHECK_HAS(test_run("%s -O3 -ffreestanding -nogpulib -Iinclude -S -o - "
                           "tests/gpu/images/primitives.c | awk -f tests/gpu/images/outline.awk",
                           compiler_for(targets[i][0]))
                      .out,
                  targets[i][1]);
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
