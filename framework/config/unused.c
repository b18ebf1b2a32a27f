#include "config/unused.h"

#include <fnmatch.h>
#include <stdatomic.h>
#include <stdio.h>
#include <strings.h>

#include "base/log.h"

#define MOST_EDITS_OF_A_SLIP 2

/* No parameter stands for these: the drop-in libraries and the reader of nccl.conf use them. */
static const char read_elsewhere[] = "NCCL_COMM_ID,NCCL_COMM_BLOCKING,NCCL_CONF_FILE";

/* The patterns are of a name without its NCCL_ or RCCL_. The first that matches applies. */
static const struct {
    const char *patterns, *advice;
} replacements[] = {
    { "PROTO,LL*,*_LL,*_LL128*,THREAD_THRESHOLDS",
      "Weft picks the protocol by size; see `weft explain`" },
    { "TUNER_*,GRAPH_FILE,GRAPH_DUMP_FILE,MSCCL*,OVERRIDE_*",
      "write a `tuning` rule, or let `weft tune` write them" },
    { "BUFFSIZE,*CHUNKSIZE,*CHUNK_SIZE", "set engine.message_bytes or gpu.fifo_bytes" },
    { "*NCHANNELS*,*CTA*,NTHREADS,M??_NRINGS,CGA_*",
      "NCCL_MAX_CTAS limits the blocks of a kernel" },
    { "SOCKET_NTHREADS,NSOCKS_PERTHREAD,SOCKET_*BUF",
      "a TCP link is one socket; see NCCL_NETDEVS_POLICY, and the net settings in `weft info`" },
    { "SOCKET_RETRY_*,SOCKET_POLL_*", "wait.init_timeout bounds creation" },
    { "ASYNC_ERROR_HANDLING,BLOCKING_WAIT,DESYNC_DEBUG,ENABLE_TIMING,TIMEOUT",
      "it is a framework's, not NCCL's; wait.timeout bounds a call in Weft" },
    { "PROFILER_*,NVTX_*,KERNEL_COLL_TRACE_*,ENABLE_PROFILING", "set log.timeline" },
    { "RAS_*", "use `weft status`" },
    { "DEBUG_*,WARN_*,LOG_LEVEL", "the log has only log.level and log.file" },
    { "CROSS_NIC", "set separate_rails if NICs of different rails cannot reach each other" },
    { "NET_MERGE_POLICY,IGNORE_CPU_AFFINITY,P2P_PXN_LEVEL",
      "NCCL_NETDEVS_POLICY and the topo settings choose NICs; see `weft topo`" },
    { "COLLNET_*,SHARP_*,NVLS_*,MNNVL_*",
      "Weft does not reduce in switches or use NVLink between hosts" },
    { "GIN_*,LSA_*,SYM_*", "Weft has no device-side API" },
    { "*REGISTER*", "Weft registers what ncclCommRegister and ncclCommWindowRegister are given" },
    { "CHECK_*", "Weft always checks arguments; the setting `diagnose` compares ranks' calls" },
    { "IB_*,DMABUF_*,GDRCOPY_*,NET_*",
      "only a net plugin may read it; `weft info` lists the net settings" },
    { "VERSION,HOME,ROOT,*_DIR,*_PATH", "it describes an installation, and is no setting" },
    { "*", "Weft has nothing like it; `weft info` lists its settings" },
};

static bool matches_any(const char *patterns, const char *name)
{
    char pattern[64];

    while (weft_next_item(&patterns, ',', pattern, sizeof(pattern)))
        if (fnmatch(pattern, name, 0) == 0)
            return true;
    return false;
}

/* Whether a list of algorithms names only NCCL's for NVLS and CollNet. */
static bool needs_switches(const char *list)
{
    char name[64];

    for (list += *list == '^'; weft_next_item(&list, ',', name, sizeof(name));)
        if (strchr(name, ';') ||
            (strncasecmp(name, "nvls", 4) != 0 && strncasecmp(name, "collnet", 7) != 0))
            return false;
    return true;
}

static void advise(const struct weft_settings *settings, const char *name, char *advice)
{
    struct weft_nearest nearest = { .wanted = name };
    char alias[WEFT_MAX_KEY_BYTES];
    size_t row = 0;

    for (size_t i = 0; i < settings->all.count; i++)
        for (const char *list = settings->all.items[i].param->aliases;
             list && weft_next_item(&list, ',', alias, sizeof(alias));)
            weft_nearest_offer(&nearest, alias);
    while (!matches_any(replacements[row].patterns, name + strlen("NCCL_")))
        row++;
    snprintf(advice, WEFT_ADVICE_BYTES, "%s", replacements[row].advice);
    if (*nearest.name && nearest.distance <= MOST_EDITS_OF_A_SLIP && !strstr(advice, nearest.name))
        weft_append(advice, WEFT_ADVICE_BYTES, "; the nearest name that Weft reads is %s",
                    nearest.name);
}

bool weft_variable_is_unused(const struct weft_settings *settings,
                             const struct weft_nccl_variable *variable,
                             char advice[WEFT_ADVICE_BYTES])
{
    const struct weft_setting *meant = NULL;

    if (!weft_is_nccl_name(variable->name) || !*variable->value ||
        matches_any(read_elsewhere, variable->name))
        return false;
    if (strcmp(variable->name, "NCCL_ALGO") == 0 && needs_switches(variable->value)) {
        snprintf(advice, WEFT_ADVICE_BYTES,
                 "Weft does not reduce in switches; `weft explain` lists its algorithms");
        return true;
    }
    for (size_t i = 0; i < settings->all.count; i++) {
        const struct weft_setting *setting = &settings->all.items[i];
        if (!setting->param->aliases || !matches_any(setting->param->aliases, variable->name))
            continue;
        if (strcmp(weft_setting_place(setting), variable->place) == 0)
            return false;
        meant = setting;
    }
    if (!meant)
        advise(settings, variable->name, advice);
    else if (meant->origin == WEFT_ORIGIN_DEFAULT)
        snprintf(advice, WEFT_ADVICE_BYTES, "that value leaves %s at its default", meant->key);
    else
        snprintf(advice, WEFT_ADVICE_BYTES, "%s comes from %s", meant->key, meant->place);
    return true;
}

void weft_log_unused_variables(const struct weft_settings *settings)
{
    static atomic_flag has_logged = ATOMIC_FLAG_INIT;
    char advice[WEFT_ADVICE_BYTES];

    if (!settings->use_environment || atomic_flag_test_and_set(&has_logged))
        return;
    for (size_t i = 0; i < settings->nccl.count; i++) {
        const struct weft_nccl_variable *each = &settings->nccl.items[i];
        if (weft_variable_is_unused(settings, each, advice))
            weft_log(WEFT_LOG_INFO, "%s=%.80s has no effect: %s", each->place, each->value, advice);
    }
}
