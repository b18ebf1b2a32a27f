/* What programs, components and files from outside this tree rely on. */
#include "harness/gpu.h"
#include "reference/trial.h"

/* released.txt has what facts.sh says of the released headers for programs, nets and topologies. */
static const char *broken_facts(const char *headers)
{
    struct command_result result =
        test_run("tests/abi/facts.sh %s | LC_ALL=C comm -13 - tests/abi/released.txt", headers);
    CHECKF(result.status == 0, "%s", result.err);
    return result.out;
}

TEST(abi, the_headers_keep_all_that_released_programs_depend_on)
{
    const char *copy = test_scratch_dir();

    CHECKF(!*broken_facts("include"), "these are gone: %s", broken_facts("include"));
    test_run("cp -r include/weft %1$s && sed -i 's/^    bool within_host;/int added; &/; s/^    "
             "WEFT_ALL_GATHER,/WEFT_ADDED, &/' %1$s/weft/*.h",
             copy);
    CHECK_HAS(broken_facts(copy), "weft_net_ops 1 within_host");
    CHECK_HAS(broken_facts(copy), "WEFT_ALL_GATHER 1");
}

TEST(abi, verify_passes_every_component_here_and_fails_a_wrong_one)
{
    for (const char *const *name =
             (const char *[]){ "coll/plan", "coll/dda", "accel/host", "topo/topo", NULL };
         *name; name++) {
        struct command_result result = test_run("$weft verify %s", *name);
        CHECKF(result.status == 0, "%s%s", result.out, result.err);
    }
    struct command_result result =
        test_run("$weft verify %s/tests/fixtures/faulty/coll_faulty.so", test_build_dir());
    CHECK(result.status == 1);
    CHECK_HAS(result.out, "FAIL plans_are_sound_on_1_to_64_ranks");
    CHECK_HAS(result.out, "FAIL jobs_on_the_host_are_right");
}

TEST(abi, verify_passes_the_accelerators_of_both_makes_of_gpu)
{
    for (const char *const *make = (const char *[]){ "cuda", "hip", NULL }; *make; make++) {
        struct command_result result = test_run("$weft verify accel/%s", gpu_choose(*make));
        CHECKF(result.status == 0, "%s%s", result.out, result.err);
    }
}

TEST(abi, an_nccl_program_runs_on_the_host_under_weft_run)
{
    /* A sanitized library cannot be preloaded, or not before its runtime. */
    setenv("ASAN_OPTIONS", "verify_asan_link_order=0", 1);
    struct command_result result = test_run(
        "WEFT_ACCEL=host $weft run --config config/profiles/laptop.json -- %s/tests/nccl-program",
        test_build_dir());
    CHECKF(result.status == 0, "%s%s", result.out, result.err);
    CHECK_HAS(result.err, "weft version: ");
    CHECK(test_run("$weft run -- /no/such/program").status == 127);
    CHECK_HAS(test_run("$weft run --config /no/such/file -- true").err, "/no/such/file");
}

TEST(abi, that_program_calls_all_that_the_drop_ins_export)
{
    for (const char *const *name = (const char *[]){ "libnccl.so.2", "librccl.so.1", NULL }; *name;
         name++) {
        struct command_result result = test_run(
            "cd %s && { nm -DP --defined-only lib/weft-compat/%s; nm -DPu tests/nccl-program; } | "
            "awk '$2 == \"W\" && /^(nc|msc)cl/ { all[$1]; count++ } { seen[$1 \" \" $2] } END { "
            "print count; "
            "for (n in all) if (!((n \" U\") in seen)) print n "
            ">\"/dev/stderr\" }'",
            test_build_dir(), *name);
        CHECKF(strtol(result.out, NULL, 10) >= 104 && !*result.err, "%s: %s%s", *name, result.out,
               result.err);
    }
}

TEST(abi, a_job_runs_over_the_tcp_plugin_as_a_foreign_one)
{
    struct command_result result = test_run("NCCL_NET_PLUGIN=%s/lib/libnccl-net-weft-tcp.so "
                                            "WEFT_NET=nccl,tcp WEFT_COLL=plan NCCL_DEBUG=INFO "
                                            "$weft perf all_reduce -n 3 -b 64 -e 4M -f 32",
                                            test_build_dir());
    CHECKF(result.status == 0, "%s", result.err);
    CHECK_HAS(result.err, "sends to rank 1 over nccl");
}

TEST(abi, the_profiles_load_and_the_generated_files_are_current)
{
    CHECK(test_run("$weft config check config/profiles/*.json").status == 0);
    if (!strstr(test_run("$weft info").out, "accel  hip"))
        test_skip("this build lacks the GPU components");
    CHECKF(test_run("env -i $weft config schema | cmp - config/schema.json").status == 0 &&
               test_run("env -i $weft info --markdown | grep -vxFf docs/parameters.md").status == 1,
           "run `make reference`");
}

TEST(abi, selection_follows_the_file_that_tune_writes_and_doctor_sees_a_bad_one)
{
    const char *file = test_format("%s/tuned.json", test_scratch_dir());

    /* Plans over TCP come first here, and dda is many times faster. */
    setenv("WEFT_COLL_PLAN_PRIORITY", "99", 1);
    setenv("WEFT_NET", "tcp", 1);
    const char *report = test_run("$weft tune %s -e 64", file).err;
    CHECK_HAS(report, "but dda/");
    CHECK_HAS(report, "\nscatter                64 B  plan/linear "); /* its own usual algorithm */
    CHECK_HAS(test_run("WEFT_CONFIG=%s $weft perf all_reduce -b 64 -e 64", file).out, "# dda/");
    CHECK_HAS(test_run("$weft tune %s", file).err, "exists");
    CHECK(test_run("WEFT_CONFIG=%s $weft doctor", file).status == 0);
    CHECK_HAS(test_run("WEFT_NET=none $weft doctor").out, "FAIL  configuration");
}
