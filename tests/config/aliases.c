/* Each of NCCL's and RCCL's variables means what it means there. */
#include "base/text.h"
#include "harness/harness.h"
#include "loader/runtime.h"

#define DEFAULT NULL
#define MOST_READINGS 8

/* Upstream reads a number with strtoll() in any base, and keeps its default if there is none. */
#define FLAG                                                                                       \
    {                                                                                              \
        { "1", "1" }, { "0", "0" }, { "2", "1" }, { "-1", "1" }, { "0x1", "1" }, { "1x", "1" },    \
        {                                                                                          \
            "true", DEFAULT                                                                        \
        }                                                                                          \
    }
#define NUMBER                                                                                     \
    {                                                                                              \
        { "1", "1" }, { "0x10", "16" }, { "010", "8" }, { " 12", "12" }, { "12K", "12" },          \
        {                                                                                          \
            "many", DEFAULT                                                                        \
        }                                                                                          \
    }
#define ONLY_ONE                                                                                   \
    {                                                                                              \
        { "1", "1" }, { "0", "0" }, { "2", "0" }, { "-1", "0" },                                   \
        {                                                                                          \
            "yes", DEFAULT                                                                         \
        }                                                                                          \
    }
#define TEXT(value)                                                                                \
    {                                                                                              \
        { value, value },                                                                          \
        {                                                                                          \
            "", DEFAULT                                                                            \
        }                                                                                          \
    }

static const struct {
    const char *names;
    struct {
        const char *given, *means;
    } readings[MOST_READINGS];
} variables[] = {
    { "NCCL_WIN_ENABLE,NCCL_LAUNCH_ORDER_IMPLICIT,RCCL_DDA_ENABLE,NCCL_GDR_FLUSH_DISABLE,NCCL_NET_"
      "GDR_C2C,"
      "NCCL_PXN_DISABLE,NCCL_PXN_C2C,NCCL_IB_DISABLE,NCCL_IB_DEVICE_PCI_ORDER,NCCL_IB_MERGE_NICS,"
      "NCCL_IB_MERGE_VFS,NCCL_IB_SUBNET_AWARE_ROUTING,NCCL_IB_SPLIT_DATA_ON_QPS,NCCL_IB_ECE_ENABLE,"
      "NCCL_IB_USE_INLINE,NCCL_IB_RETURN_ASYNC_EVENTS,NCCL_IB_RESILIENCY_PORT_FAILOVER,"
      "NCCL_IB_RESILIENCY_PORT_RECOVERY,NCCL_IB_QP_SCHED_ENABLE,RCCL_IB_QP_SCHED_ENABLE,"
      "NCCL_IB_QP_SCHED_WRR_ENABLE,RCCL_IB_QP_SCHED_WRR_ENABLE,NCCL_GRAPH_REGISTER,"
      "NCCL_LOCAL_REGISTER",
      FLAG },
    { "RCCL_DDA_THRESHOLD,RCCL_IB_SPLIT_DATA_THRESHOLD,NCCL_IB_ROUTABLE_FLID_GID_INDEX,NCCL_IB_"
      "PKEY,"
      "NCCL_IB_SUBNET_PREFIX_LEN,NCCL_IB_MQP_RETRY_CNT,NCCL_IB_MQP_RETRY_SLEEP_MSEC,"
      "NCCL_P2P_PER_CHANNEL_NET_BW,NCCL_IB_QP_SCHED_SPLIT_DATA_MIN,RCCL_IB_QP_SCHED_SPLIT_DATA_MIN,"
      "NCCL_IB_QP_SCHED_UPDATE_INTERVAL,RCCL_IB_QP_SCHED_UPDATE_INTERVAL,"
      "NCCL_IB_QP_SCHED_RESET_INTERVAL,RCCL_IB_QP_SCHED_RESET_INTERVAL,"
      "NCCL_IB_QP_SCHED_LOG_INTERVAL,RCCL_IB_QP_SCHED_LOG_INTERVAL",
      NUMBER },
    { "NCCL_P2P_DISABLE,NCCL_SHM_DISABLE", ONLY_ONE },
    { "NCCL_GRAPH_MIXING_SUPPORT,NCCL_RMA_EAGER_INIT",
      { { "1", "1" }, { "0", "0" }, { "2", DEFAULT }, { "-1", DEFAULT } } },
    { "NCCL_CUMEM_ENABLE", { { "0", "0" }, { "2", "1" }, { "-2", DEFAULT }, { "-1", "0" } } },
    { "NCCL_MIN_CTAS", { { "8", "8" }, { "0", DEFAULT }, { "1000", "256" } } },
    { "NCCL_MAX_CTAS", { { "8", "8" }, { "0", DEFAULT }, { "1000", "256" } } },
    { "NCCL_NCHANNELS_PER_NET_PEER", { { "8", "8" }, { "-1", DEFAULT } } },
    { "NCCL_NET_GDR_READ", { { "0", "0" }, { "2", "1" }, { "-2", "-1" } } },
    { "NCCL_IB_TIMEOUT",
      { { "22", "22" }, { "31", "31" }, { "32", "0" }, { "50", "0" }, { "0", "0" } } },
    { "NCCL_IB_RETRY_CNT", { { "3", "3" }, { "13", "7" } } },
    { "NCCL_IB_QPS_PER_CONNECTION", { { "4", "4" }, { "1000", "128" }, { "0", DEFAULT } } },
    { "NCCL_IB_GID_INDEX", { { "3", "3" }, { "-5", "-1" } } },
    { "NCCL_IB_ROCE_VERSION_NUM", { { "1", "1" }, { "v2", DEFAULT } } },
    { "NCCL_IB_SL", { { "5", "5" }, { "-1", "-1" }, { "17", "1" } } },
    { "NCCL_IB_TC,NCCL_IB_FIFO_TC",
      { { "106", "106" }, { "0x88", "136" }, { "-1", "-1" }, { "257", "1" } } },
    { "NCCL_IB_ADAPTIVE_ROUTING",
      { { "0", "0" }, { "2", "1" }, { "-1", "1" }, { "-2", DEFAULT } } },
    { "NCCL_IB_AR_THRESHOLD", { { "0", "0" }, { "16384", "16384" }, { "-2", DEFAULT } } },
    { "NCCL_IB_PCI_RELAXED_ORDERING",
      { { "0", "0" }, { "1", "1" }, { "2", DEFAULT }, { "3", "0" } } },
    { "RCCL_FORCE_ENABLE_GDRDMA", { { "1", "1" }, { "-1", "-1" } } },
    { "NCCL_IB_QP_SCHED_WEIGHT,RCCL_IB_QP_SCHED_WEIGHT", { { "0.25", "0.25" }, { "2", DEFAULT } } },
    { "NCCL_DEBUG",
      { { "WARN", "WARN" }, { "Version", "Version" }, { "ABORT", "info" }, { "LOUD", DEFAULT } } },
    { "NCCL_SOCKET_FAMILY,NCCL_IB_ADDR_FAMILY",
      { { "AF_INET6", "AF_INET6" }, { "AF_INET4", DEFAULT } } },
    { "NCCL_SOCKET_IFNAME",
      { { "=lo", "=lo" }, { "^docker,veth", "^docker,veth" }, { "e", DEFAULT } } },
    { "NCCL_NET_MERGE_LEVEL", { { "PIX", "PIX" }, { "P2C", "PXB" }, { "FAR", DEFAULT } } },

    /* The parts that use these read them further, and have the tests of that. */
    { "NCCL_P2P_LEVEL,NCCL_NET_GDR_LEVEL", TEXT("PHB") },
    { "NCCL_NETDEVS_POLICY", TEXT("max:2x") },
    { "NCCL_ALGO", TEXT("Ring;allreduce:^Tree") },
    { "NCCL_NET", TEXT("Socket") },
    { "NCCL_IB_HCA", TEXT("^=mlx5_0:1,mlx5_1") },
    { "NCCL_NET_FORCE_MERGE", TEXT("a,b;c,d") },
    { "NCCL_IB_ADDR_RANGE", TEXT("10.0.0.0/8") },
    { "NCCL_HOSTID,NCCL_NET_PLUGIN,NCCL_IBVERBS_LIB,NCCL_TOPO_FILE,NCCL_TOPO_DUMP_FILE,NCCL_DEBUG_"
      "FILE,"
      "NCCL_IB_QP_SCHED_LOG_PATH,RCCL_IB_QP_SCHED_LOG_PATH",
      TEXT("/dev/null") },
};

static bool is_listed(const char *list, const char *name)
{
    return list && strstr(test_format(",%s,", list), test_format(",%s,", name));
}

/* All the variables of a row are set at once, except that of two for one setting the first wins. */
static void check_reading(const char *names, const char *prefix, const char *given,
                          const char *means)
{
    struct weft_runtime *runtime;
    char name[64];

    for (const char *rest = names; weft_next_item(&rest, ',', name, sizeof(name));)
        if (*name == *prefix)
            setenv(name, given, 1);
    REQUIRE_OK(weft_runtime_load(NULL, &runtime));
    for (const char *rest = names; weft_next_item(&rest, ',', name, sizeof(name)); unsetenv(name))
        for (size_t i = 0; *name == *prefix && i < runtime->settings.all.count; i++) {
            const struct weft_setting *setting = &runtime->settings.all.items[i];
            if (is_listed(setting->param->aliases, name))
                CHECKF(means ? setting->origin == WEFT_ORIGIN_ALIAS &&
                                   strcmp(setting->text, means) == 0
                             : setting->origin == WEFT_ORIGIN_DEFAULT,
                       "%s=\"%s\" makes %s \"%s\", not %s", name, given, setting->key,
                       setting->text, means ? means : "its default");
        }
    weft_runtime_free(runtime);
}

TEST(config, each_alias_is_read_as_upstream_reads_it)
{
    unsetenv("WEFT_SOCKET_IFNAME");
    for (size_t row = 0; row < LENGTH(variables); row++)
        for (size_t i = 0; i < MOST_READINGS && variables[row].readings[i].given; i++)
            for (const char *prefix = "NR"; *prefix; prefix++)
                check_reading(variables[row].names, prefix, variables[row].readings[i].given,
                              variables[row].readings[i].means);
}

TEST(config, that_table_has_every_alias)
{
    struct weft_runtime *runtime;
    char name[64];

    REQUIRE_OK(weft_runtime_load(NULL, &runtime));
    for (size_t i = 0; i < runtime->settings.all.count; i++)
        for (const char *rest = runtime->settings.all.items[i].param->aliases;
             rest && weft_next_item(&rest, ',', name, sizeof(name));) {
            size_t row = 0;
            while (row < LENGTH(variables) && !is_listed(variables[row].names, name))
                row++;
            CHECKF(row < LENGTH(variables), "%s has no row", name);
        }
    weft_runtime_free(runtime);
}
