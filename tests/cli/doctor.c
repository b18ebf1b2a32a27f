/* `weft doctor` under a launcher. */
#include <weft/inspect.h>

#include "harness/cluster.h"
#include "harness/gpu.h"
#include "json_text.h"

#define ON_RANK(rank, commands) "if [ $RANK = " #rank " ]; then " commands "; fi; "

TEST(doctor, one_report_names_the_nodes_that_differ_from_the_rest)
{
    cluster_create(4, 2);
    struct command_result result = cluster_run(4, "$weft doctor");
    CHECKF(result.status == 0 && !*result.err, "%s", result.err);
    CHECK(strstr(result.out, "4 nodes: node[0-3]\n") == result.out);
    CHECK(test_count(result.out, "open files") == 1);
    CHECK_HAS(result.out, "The nodes agree in");

    cluster_shell(1, "ip link set eth1 mtu 1400");
    cluster_shell(3, "ip link delete eth1");
    const char *odd = ON_RANK(2, "export WEFT_ENGINE_LANES=8 WEFT_TUNING='{\"a\": {\"use\": "
                                 "\"plan\"}}'") "export WEFT_HOST_ID=$RANK "
                                                "WEFT_WAIT_TIMEOUT=$((RANK % 2)); $weft doctor";
    result = cluster_run(4, odd);
    CHECK(result.status == 1);
    CHECK_HAS(result.out, "warn  MTU            node1: eth1 has 1400 and eth0 has 1500");
    CHECK_HAS(result.out,
              "warn  MTU            eth1: 1400 on node1; none on node3; 1500 on the other 2");
    CHECK_HAS(result.out, "warn  NIC            eth1: none on node3; ");
    CHECK_HAS(result.out, "FAIL  setting        engine.lanes: 8 on node2; 4 on the other 3");
    CHECK_HAS(result.out, "warn  setting        wait.timeout: 1 on node[1,3]; 0 on node[0,2]");
    CHECK_HAS(result.out, "FAIL  tuning         a: use=plan on node2; none on the other 3");
    CHECK(!strstr(result.out, "host_id"));

    json_object *json = json_tokener_parse(cluster_run(4, test_format("%s --json", odd)).out);
    json_object *each;
    REQUIRE(json && !flag_of(json, "ok") && length_of(json, "hosts") == 4);
    for (size_t i = 0; (each = item_of(json, "differences", i)); i++)
        if (strcmp(text_of(each, "name"), "engine.lanes") == 0)
            break;
    CHECK(number_of(item_of(each, "values", 1), "value") == 8);
    CHECK_HAS(text_of(item_of(each, "values", 1), "hosts"), "[ \"node2\" ]");
    json_object_put(json);
}

TEST(doctor, nodes_that_could_not_join_a_job_are_in_the_report)
{
    const char *source =
        test_write("newer.c", "int weft_get_version(int *code) { *code = 90100; return 0; }");

    REQUIRE(test_run("cc -shared -fPIC %s -o %s.so", source, source).status == 0);
    setenv("ASAN_OPTIONS", "verify_asan_link_order=0", 1);
    cluster_create(4, 1);
    struct command_result result =
        cluster_run(4, test_format(ON_RANK(0, "export WEFT_CONFIG=/absent.json")
                                       ON_RANK(2, "export LD_PRELOAD=%s.so") "$weft doctor",
                                   source));
    CHECK(result.status == 1);
    CHECK_HAS(result.out, "FAIL  configuration  node0: /absent.json: cannot read");
    CHECK_HAS(result.out,
              "FAIL  release        Weft: 9.1.0 on node2; " WEFT_VERSION " on the other 3");
    CHECK(!strstr(result.out, "none on"));

    result = cluster_run(3, ON_RANK(0, "$weft doctor -T 1"));
    CHECK(result.status == 1);
    CHECK_HAS(result.out, "no report came from ranks 1-2");
    CHECK(cluster_run(2, ON_RANK(0, "$weft doctor --local")).status == 0);
}

TEST(doctor, a_node_that_cannot_reach_rank_0_shows_its_own_report)
{
    cluster_create(2, 1);
    struct command_result result = cluster_run(2, ON_RANK(1, "$weft doctor -T 1"));
    CHECK_HAS(result.out, "1 node: node1\nok ");
    CHECK_HAS(result.err, "rank 0 does not answer");
}

/* The files are those of the kernel's Documentation/ABI/stable/sysfs-class-infiniband. */
TEST(doctor, rdma_ports_and_gpus_are_compared)
{
    test_write("node.sh",
               "mount -t tmpfs none /sys/class\n"
               "port=/sys/class/infiniband/mlx5_0/ports/1\n"
               "mkdir -p $port/gid_attrs/ndevs /sys/class/net/roce0\n"
               "echo '4: ACTIVE' >$port/state\n"
               "echo roce0 >$port/gid_attrs/ndevs/0\n"
               "echo '400 Gb/sec (4X NDR)' >$port/rate\n"
               "echo 9000 >/sys/class/net/roce0/mtu\n"
               "echo 28.39.1002 >$port/../../fw_ver\n"
               "case $RANK in\n"
               "0) export GPU_DOUBLE_DEVICES=7;;\n"
               "1) echo '100 Gb/sec (1X NDR)' >$port/rate; echo 1500 >/sys/class/net/roce0/mtu;;\n"
               "2) echo 28.36.1010 >$port/../../fw_ver;;\n"
               "esac\n"
               "$weft doctor\n");
    unsetenv("TEST_GPU");
    gpu_choose("cuda");
    setenv("GPU_DOUBLE_DEVICES", "8", 1);
    cluster_create(3, 1);
    const char *out =
        cluster_run(3, test_format("unshare --mount sh -e %s/node.sh", test_scratch_dir())).out;
    CHECK_HAS(out, "mlx5_0:1: 100 Gb/sec (1X NDR) on node1; 400 Gb/sec (4X NDR) on the other 2");
    CHECK_HAS(out, "roce0: 1500 on node1; 9000 on the other 2");
    CHECK_HAS(out, "mlx5_0: 28.36.1010 on node2");
    CHECK_HAS(out, "GPU            count: 7 on node0; 8 on the other 2");
}

TEST(doctor, mpirun_passes_on_where_rank_0_is)
{
    if (!strstr(test_run("mpirun --version").out, "Open MPI"))
        test_skip("Open MPI is not installed");
    setenv("ASAN_OPTIONS", "detect_leaks=0", 1); /* Open MPI has leaks of its own */
    namespace_enter(namespace_create());
    struct command_result result =
        test_run("mpirun --allow-run-as-root --oversubscribe --mca btl "
                 "self,vader --mca oob_tcp_if_include lo -n 6 "
                 "unshare --uts sh -c 'set -- gpu08 gpu09 gpu10 gpu10 "
                 "gpu12 login; shift $OMPI_COMM_WORLD_RANK; "
                 "hostname $1; WEFT_WAIT_TIMEOUT=$((OMPI_COMM_WORLD_RANK == 3)) $weft doctor'");
    CHECKF(result.status == 0, "%s", result.err);
    CHECK_HAS(result.out, "5 nodes: gpu[08-10,12],login\n");
    CHECK_HAS(result.out, "wait.timeout: 1 on gpu10; 0 on gpu[08-10,12],login\n");
    CHECK(test_count(result.out, "open files") == 1);
}

TEST(doctor, a_build_whose_kernels_the_driver_compiles_is_told_the_cost_and_the_remedy)
{
    unsetenv("TEST_GPU");
    gpu_choose("hip");
    CHECK(!strstr(test_run("$weft doctor").out, "GPU kernels"));

    gpu_choose("cuda");
    struct command_result result =
        test_run("REAL_COMPONENT=%1$s/lib/weft/accel_cuda.so "
                 "WEFT_COMPONENT_PATH=%1$s/tests/fixtures/ptx_only $weft doctor",
                 test_build_dir());
    CHECK(result.status == 0);
    CHECK_HAS(result.out, "warn  GPU kernels");
    CHECK_HAS(result.out,
              "tens of seconds while the driver compiles PTX; build Weft where ptxas is on "
              "the PATH or in CUDA_HOME");
}
