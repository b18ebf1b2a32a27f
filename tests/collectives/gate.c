/* The gate, asked through the component's offers and the table that every call is looked up in. */
#include "dda/gate.h"
#include "harness/harness.h"
#include "select/table.h"

#define MIB (1ULL << 20)
#define MI300 "gfx942:sramecc+:xnack-"
#define MI350 "gfx950:sramecc+:xnack-"

struct row {
    const char *arch;
    enum weft_collective collective;
    uint64_t bytes;
    bool passes;
    const char *variable, *value;
    int nranks; /* 8 unless set */
    bool symmetric, grouped, two_hosts;
};

static bool goes_to_dda(const struct row *row)
{
    int host_of[512] = { [1] = row->two_hosts };
    struct weft_layout layout = { .size = sizeof(layout),
                                  .nranks = row->nranks ? row->nranks : 8,
                                  .host_of = host_of,
                                  .nhosts = 1 + row->two_hosts,
                                  .arch = row->arch,
                                  .host_memory = strcmp(row->arch, "host") == 0,
                                  .symmetric = row->symmetric };
    struct weft_call call = { .collective = row->collective, .type = WEFT_UINT8, .count = 1 };
    struct weft_runtime *runtime;

    /* A size that is no multiple of the rank count is rounded up to the next call there can be. */
    uint64_t unit = weft_call_bytes(&call, layout.nranks);
    call.count = (row->bytes + unit - 1) / unit;
    if (row->variable)
        setenv(row->variable, row->value, 1);
    REQUIRE_OK(weft_runtime_load(NULL, &runtime));
    if (row->variable)
        unsetenv(row->variable);
    weft_runtime_open(runtime, WEFT_KIND_COLL);
    struct weft_comm comm = { .layout = layout, .runtime = runtime };
    REQUIRE_OK(weft_table_build(&comm));

    struct weft_query query = { .call = &call,
                                .bytes = weft_call_bytes(&call, layout.nranks),
                                .grouped = row->grouped };
    const struct weft_choice *choice = weft_table_find(comm.table, &query);
    REQUIRE(choice);
    bool is_dda = strcmp(choice->module->name, "dda") == 0;
    weft_table_free(comm.table);
    weft_runtime_free(runtime);
    return is_dda;
}

static void check_rows(const struct row *rows, size_t count)
{
    for (size_t i = 0; i < count; i++)
        CHECKF(goes_to_dda(&rows[i]) == rows[i].passes, "row %zu: %s, collective %d, %llu bytes", i,
               rows[i].arch, rows[i].collective, (unsigned long long)rows[i].bytes);
}

#define ROW(arch_, collective_, bytes_, passes_, ...)                                              \
    {                                                                                              \
        .arch = (arch_), .collective = WEFT_##collective_, .bytes = (bytes_), .passes = (passes_), \
        __VA_ARGS__                                                                                \
    }
#define WITH(variable_, value_) .variable = (variable_), .value = (value_)

TEST(gate, limits_are_rccls)
{
    static const struct row rows[] = {
        ROW(MI300, ALL_TO_ALL, 4 * MIB, true),
        ROW(MI300, ALL_TO_ALL, 4 * MIB + 1, false),
        ROW(MI300, ALL_TO_ALL, 8ULL * 131073 * 4, false),
        ROW(MI350, ALL_TO_ALL, 4 * MIB, true),
        ROW(MI350, ALL_TO_ALL, 4 * MIB + 1, false),
        ROW(MI300, ALL_REDUCE, 8 * MIB, true),
        ROW(MI300, ALL_REDUCE, 8 * MIB + 1, false),
        ROW(MI300, ALL_GATHER, 8 * MIB, true),
        ROW(MI300, ALL_GATHER, 8 * MIB + 1, false),
        ROW(MI300, REDUCE_SCATTER, 8 * MIB, true),
        ROW(MI300, REDUCE_SCATTER, 8 * MIB + 1, false),
        ROW(MI350, ALL_REDUCE, 8 * MIB, true),
        ROW(MI350, ALL_REDUCE, 64 * MIB, true),
        ROW(MI350, ALL_REDUCE, 64 * MIB + 1, false),
        ROW(MI350, ALL_GATHER, 64 * MIB, true),
        ROW(MI350, ALL_GATHER, 64 * MIB + 1, false),
        ROW(MI350, REDUCE_SCATTER, 64 * MIB, true),
        ROW(MI350, REDUCE_SCATTER, 64 * MIB + 1, false),
        ROW(MI300, BROADCAST, 64, false),
        ROW("gfx942", ALL_TO_ALL, 64, true),
        ROW("GFX942", ALL_TO_ALL, 64, true),
        ROW("gfx1100", ALL_TO_ALL, 4 * MIB, false),
    };
    check_rows(rows, LENGTH(rows));
}

TEST(gate, conditions_and_variables_are_rccls)
{
    static const struct row rows[] = {
        ROW(MI350, ALL_TO_ALL, 2 * MIB, false, .nranks = 4),
        ROW(MI350, ALL_TO_ALL, 2 * MIB, true, .nranks = 16),
        ROW(MI350, ALL_TO_ALL, 4 * MIB, false, .symmetric = true),
        ROW(MI350, ALL_TO_ALL, 4 * MIB, false, .grouped = true),
        ROW(MI300, ALL_TO_ALL, 4 * MIB, false, .two_hosts = true),
        ROW(MI350, ALL_TO_ALL, 4 * MIB, false, WITH("RCCL_DDA_ENABLE", "0")),
        ROW(MI350, ALL_TO_ALL, 4 * MIB, true, WITH("RCCL_DDA_ENABLE", "2")),
        ROW(MI300, ALL_TO_ALL, 4 * MIB, false, WITH("NCCL_LAUNCH_ORDER_IMPLICIT", "1")),
        ROW(MI350, ALL_REDUCE, MIB, true, WITH("RCCL_DDA_THRESHOLD", "1048576")),
        ROW(MI350, ALL_REDUCE, MIB + 1, false, WITH("RCCL_DDA_THRESHOLD", "1048576")),
        ROW(MI350, ALL_GATHER, 8, false, WITH("RCCL_DDA_THRESHOLD", "0")),
        ROW(MI350, ALL_TO_ALL, 4 * MIB, true, WITH("RCCL_DDA_THRESHOLD", "0")),
        ROW(MI300, ALL_REDUCE, 8 * MIB, true, WITH("RCCL_DDA_THRESHOLD", "0")),
    };
    check_rows(rows, LENGTH(rows));
}

TEST(gate, the_host_has_its_own_row_and_settings_edit_rows)
{
    static const struct row rows[] = {
        ROW("host", ALL_TO_ALL, 1ULL << 40, true, .nranks = 3, .grouped = true),
        ROW("host", BROADCAST, 1, true, WITH("NCCL_LAUNCH_ORDER_IMPLICIT", "1")),
        ROW("host", ALL_REDUCE, 64, false, WITH("RCCL_DDA_ENABLE", "0")),
        ROW("host", ALL_REDUCE, 65, false, WITH("WEFT_COLL_DDA_LIMITS_HOST_ALLREDUCE", "64")),
        ROW(MI300, ALL_TO_ALL, 64, true, WITH("WEFT_COLL_DDA_LIMITS_GFX942_IN_GROUP", "true"),
            .grouped = true),
        ROW("gfx90a", ALL_TO_ALL, MIB, true, WITH("WEFT_COLL_DDA_LIMITS", "{'gfx9': {}}")),
        ROW(MI300, ALL_TO_ALL, 5 * MIB, false, WITH("WEFT_COLL_DDA_LIMITS", "{'gfx9': {}}")),
    };
    check_rows(rows, LENGTH(rows));
}

TEST(gate, staged_bytes_are_rccls)
{
    static const uint64_t wanted[] = { [WEFT_ALL_TO_ALL] = 4194304,
                                       [WEFT_ALL_REDUCE] = 524288,
                                       [WEFT_ALL_GATHER] = 524288,
                                       [WEFT_REDUCE_SCATTER] = 4194304 };

    for (size_t i = 0; i < LENGTH(wanted); i++) {
        struct weft_call call = { .collective = i, .type = WEFT_FLOAT32, .count = 131072 };
        CHECKF(dda_staged_bytes(&call, 8) == wanted[i], "collective %zu", i);
    }
}

TEST(gate, gpus_on_pcie_leave_one_shot_sooner_than_those_on_nvlink)
{
    const char *explain =
        test_format("NCCL_P2P_LEVEL=SYS $weft explain all_reduce --ranks 4 --bytes 256K "
                    "--topo %s/tests/source/tests/topo/machines",
                    test_build_dir());

    CHECK_HAS(test_run("%s/nvswitch.xml", explain).out, "uses  dda/one_shot");
    CHECK_HAS(test_run("%s/pcie_only.xml", explain).out, "uses  dda/two_shot");
}

static double predicted_gbytes_per_s(const char *machine)
{
    const char *out =
        test_run("NCCL_P2P_LEVEL=SYS WEFT_COLL=plan $weft explain all_gather --ranks 4 "
                 "--bytes 1G --topo %s/tests/source/tests/topo/machines/%s.xml",
                 test_build_dir(), machine)
            .out;
    const char *time = strstr(out, "predicted: ");

    REQUIRE(time);
    return 0.75 * (1 << 30) / strtod(time + strlen("predicted: "), NULL) / 1e3;
}

TEST(gate, plans_are_priced_by_the_gpus_own_links)
{
    CHECK(predicted_gbytes_per_s("pcie_only") < 32); /* the wire of PCIe 4 */
    CHECK(predicted_gbytes_per_s("nvswitch") > 100);
}
