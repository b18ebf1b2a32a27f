/* The calls that make, query and end communicators. */
#include <json-c/json.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/param.h>
#include <weft/elastic.h>
#include <weft/inspect.h>

#include "nccl/forward.h"

#define FIRST_VERSION_WITH_NET_NAME NCCL_VERSION(2, 17, 0)
#define FIRST_VERSION_WITH_COMM_NAME NCCL_VERSION(2, 27, 0)
#define FIRST_VERSION_WITH_EAGER_RMA NCCL_VERSION(2, 31, 0)

struct translation {
    weft_config config;
    char settings[640];
};

/* A program that goes on after the refusal must not send in plain text what it meant to hide. */
static _Atomic bool wants_encryption;

#define NO_ENCRYPTION                                                                              \
    "Weft cannot encrypt its connections; use a protected network, such as WireGuard or IPsec, "   \
    "and ask for NCCL_ENCRYPTION_MODE_NONE"

DEFINE(ncclResult_t, SetEncryption, const ncclEncryptionConfig_t *config)
{
    if (!config || config->magic != NCCL_API_MAGIC ||
        config->size < offsetof(ncclEncryptionConfig_t, psk))
        return refuse(WEFT_INVALID_ARGUMENT,
                      "ncclSetEncryption: start from NCCL_ENCRYPTION_CONFIG_INITIALIZER");
    wants_encryption = config->mode != NCCL_ENCRYPTION_MODE_NONE;
    return wants_encryption ? refuse(WEFT_INVALID_USAGE, "ncclSetEncryption: " NO_ENCRYPTION)
                            : ncclSuccess;
}

static weft_status check_plain_text(void)
{
    return wants_encryption ? weft_refuse_call(WEFT_INVALID_USAGE,
                                               "encryption was asked for, but " NO_ENCRYPTION)
                            : WEFT_OK;
}

/* As in NCCL, a variable wins over the configuration. */
static weft_status is_unset(const char *name, bool *unset)
{
    char value[4096];

    weft_status status = weft_get_nccl_variable(name, value, sizeof(value));
    *unset = !*value;
    return status;
}

static weft_status write_settings(const ncclConfig_t *config, struct translation *to)
{
    bool names_net = config->version >= FIRST_VERSION_WITH_NET_NAME && config->netName;
    bool is_eager = config->version >= FIRST_VERSION_WITH_EAGER_RMA && config->rmaEagerInit == 1;
    char net[512] = "";

    weft_status status = names_net ? is_unset("NCCL_NET", &names_net) : WEFT_OK;
    if (status == WEFT_OK && is_eager)
        status = is_unset("NCCL_RMA_EAGER_INIT", &is_eager);
    if (names_net) {
        /* As with NCCL_NET, the name is that of the net between hosts. */
        json_object *name =
            json_object_new_string_len(config->netName, (int)strnlen(config->netName, 64));
        snprintf(net, sizeof(net), "\"select\": [\"shm\", %s]", json_object_to_json_string(name));
        json_object_put(name);
    }
    snprintf(to->settings, sizeof(to->settings), "{\"net\": {%s}, \"windows\": {%s}}", net,
             is_eager ? "\"eager_signals\": true" : "");
    to->config.settings = names_net || is_eager ? to->settings : NULL;
    return status;
}

static bool is_count_or_undefined(int value)
{
    return value > 0 || value == NCCL_CONFIG_UNDEF_INT;
}

static weft_status translate(const ncclConfig_t *given, struct translation *to)
{
    ncclConfig_t config = NCCL_CONFIG_INITIALIZER;
    char blocking[4096];
    char *end;

    to->config = (weft_config)WEFT_CONFIG_INITIALIZER;
    to->config.device = WEFT_DEVICE_DEFAULT;
    if (given && given->magic != NCCL_CONFIG_MAGIC)
        return weft_refuse_call(WEFT_INVALID_ARGUMENT,
                                "the ncclConfig_t does not start from NCCL_CONFIG_INITIALIZER");
    if (given)
        memcpy(&config, given, MIN(given->size, sizeof(config)));
    if (config.blocking != NCCL_CONFIG_UNDEF_INT && config.blocking != 0 && config.blocking != 1)
        return weft_refuse_call(WEFT_INVALID_ARGUMENT,
                                "blocking in the ncclConfig_t is neither 0 nor 1");
    if (!is_count_or_undefined(config.minCTAs) || !is_count_or_undefined(config.maxCTAs))
        return weft_refuse_call(WEFT_INVALID_ARGUMENT,
                                "minCTAs or maxCTAs in the ncclConfig_t is below 1");
    to->config.min_blocks = MAX(config.minCTAs, 0);
    to->config.max_blocks = MAX(config.maxCTAs, 0);
    weft_status status = check_plain_text();
    if (status == WEFT_OK)
        status = weft_get_nccl_variable("NCCL_COMM_BLOCKING", blocking, sizeof(blocking));
    if (status != WEFT_OK)
        return status;
    long long number = strtoll(blocking, &end, 0);
    to->config.blocking =
        end != blocking && (number == 0 || number == 1) ? (int)number : config.blocking != 0;
    to->config.name = config.version >= FIRST_VERSION_WITH_COMM_NAME ? config.commName : NULL;
    return write_settings(&config, to);
}

/* Ranks that take their id from NCCL_COMM_ID share no secret but the one they are given. */
static weft_status id_at(const char *address, weft_unique_id *id)
{
    const char *secret = getenv("WEFT_JOB_SECRET");
    const char *colon = strrchr(address, ':');
    char *end = NULL;
    char host[256];

    long port = colon ? strtol(colon + 1, &end, 10) : 0;
    if (port < 1 || port > 65535 || *end || colon == address)
        return weft_refuse_call(WEFT_INVALID_ARGUMENT,
                                "NCCL_COMM_ID must be HOST:PORT or [IPV6]:PORT");
    int brackets = *address == '[' && colon[-1] == ']';
    snprintf(host, sizeof(host), "%.*s", (int)(colon - address) - 2 * brackets, address + brackets);
    return weft_get_unique_id_at(id, host, (int)port, secret ? secret : "");
}

DEFINE(ncclResult_t, GetUniqueId, ncclUniqueId *id)
{
    char address[512];

    weft_status status = check_plain_text();
    if (status == WEFT_OK)
        status = weft_get_nccl_variable("NCCL_COMM_ID", address, sizeof(address));
    if (status != WEFT_OK)
        return result_of(status);
    return result_of(*address ? id_at(address, (weft_unique_id *)id)
                              : weft_get_unique_id((weft_unique_id *)id));
}

DEFINE(ncclResult_t, CommInitRankScalable, ncclComm_t *comm, int nranks, int rank, int nids,
       ncclUniqueId *ids, ncclConfig_t *config)
{
    struct translation ours;

    weft_status status = translate(config, &ours);
    if (status == WEFT_OK)
        status = weft_comm_init_rank_scalable((weft_comm **)comm, nranks, rank, nids,
                                              (const weft_unique_id *)ids, &ours.config);
    return result_of(status);
}

DEFINE(ncclResult_t, CommInitRankConfig, ncclComm_t *comm, int nranks, ncclUniqueId id, int rank,
       ncclConfig_t *config)
{
    return pncclCommInitRankScalable(comm, nranks, rank, 1, &id, config);
}

DEFINE(ncclResult_t, CommInitRank, ncclComm_t *comm, int nranks, ncclUniqueId id, int rank)
{
    return pncclCommInitRankScalable(comm, nranks, rank, 1, &id, NULL);
}

DEFINE(ncclResult_t, CommInitAll, ncclComm_t *comms, int nranks, const int *devices)
{
    int device = WEFT_DEVICE_HOST;

    weft_status status = check_plain_text();
    if (status == WEFT_OK)
        status = weft_resolve_device(WEFT_DEVICE_DEFAULT, &device);
    if (status != WEFT_OK || device != WEFT_DEVICE_HOST || nranks < 1)
        return result_of(
            status == WEFT_OK ? weft_comm_init_all((weft_comm **)comms, nranks, devices) : status);

    int *on_host = calloc((size_t)nranks, sizeof(*on_host));
    if (!on_host)
        return result_of(weft_refuse_call(WEFT_SYSTEM_ERROR, "out of memory"));
    for (int rank = 0; rank < nranks; rank++)
        on_host[rank] = WEFT_DEVICE_HOST;
    status = weft_comm_init_all((weft_comm **)comms, nranks, on_host);
    free(on_host);
    return result_of(status);
}

DEFINE(ncclResult_t, CommSplit, ncclComm_t comm, int color, int key, ncclComm_t *part,
       ncclConfig_t *config)
{
    struct translation ours;

    weft_status status = translate(config, &ours);
    if (status == WEFT_OK)
        status =
            weft_comm_split(COMM, color, key, (weft_comm **)part, config ? &ours.config : NULL);
    return result_of(status);
}

/* NOLINTNEXTLINE(readability-non-const-parameter): the signature is NCCL's */
DEFINE(ncclResult_t, CommShrink, ncclComm_t comm, int *excluded, int count, ncclComm_t *rest,
       ncclConfig_t *config, int flags)
{
    struct translation ours;

    weft_status status = translate(config, &ours);
    if (status == WEFT_OK)
        status = weft_comm_shrink(COMM, excluded, count, (weft_comm **)rest,
                                  config ? &ours.config : NULL, flags);
    return result_of(status);
}

DEFINE(ncclResult_t, CommGetUniqueId, ncclComm_t comm, ncclUniqueId *id)
{
    return result_of(weft_comm_get_unique_id(COMM, (weft_unique_id *)id));
}

DEFINE(ncclResult_t, CommGrow, ncclComm_t comm, int nranks, const ncclUniqueId *id, int rank,
       ncclComm_t *grown, ncclConfig_t *config)
{
    struct translation ours;

    weft_status status = translate(config, &ours);
    if (status == WEFT_OK)
        status = weft_comm_grow(COMM, nranks, (const weft_unique_id *)id, rank, (weft_comm **)grown,
                                config || !comm ? &ours.config : NULL);
    return result_of(status);
}

DEFINE(ncclResult_t, CommFinalize, ncclComm_t comm)
{
    return result_of(weft_comm_finalize(COMM));
}

DEFINE(ncclResult_t, CommRevoke, ncclComm_t comm, int flags)
{
    return result_of(flags ? weft_refuse_call(WEFT_INVALID_ARGUMENT, "ncclCommRevoke takes no flag")
                           : weft_comm_revoke(COMM));
}

DEFINE(ncclResult_t, CommDestroy, ncclComm_t comm)
{
    return result_of(weft_comm_destroy(COMM));
}

DEFINE(ncclResult_t, CommAbort, ncclComm_t comm)
{
    return result_of(weft_comm_abort(COMM));
}

DEFINE(ncclResult_t, CommGetAsyncError, ncclComm_t comm, ncclResult_t *error)
{
    weft_status found;

    weft_status status = weft_comm_get_async_error(COMM, error ? &found : NULL);
    if (status == WEFT_OK && error)
        *error = result_of(found);
    return result_of(status);
}

DEFINE(ncclResult_t, CommCount, ncclComm_t comm, int *count)
{
    return result_of(weft_comm_count(COMM, count));
}

DEFINE(ncclResult_t, CommUserRank, ncclComm_t comm, int *rank)
{
    return result_of(weft_comm_user_rank(COMM, rank));
}

DEFINE(ncclResult_t, CommCuDevice, ncclComm_t comm, int *device)
{
    weft_status status = weft_comm_device(COMM, device);

    if (status == WEFT_OK)
        *device = MAX(*device, -1);
    return result_of(status);
}

DEFINE(ncclResult_t, GetVersion, int *version)
{
    weft_status status = weft_get_version(version);

    if (status == WEFT_OK)
        *version = NCCL_VERSION_CODE;
    return result_of(status);
}

DEFINE(const char *, GetErrorString, ncclResult_t result)
{
    return weft_get_error_string((weft_status)result);
}

/* Programs pass a communicator that they have aborted, or none, and ask from another thread. */
DEFINE(const char *, GetLastError, ncclComm_t comm)
{
    (void)comm;
    return weft_get_latest_error();
}

/* Each new communicator reads the log's settings again anyway. */
DEFINE(void, ResetDebugInit, void)
{
}

WEFT_EXPORT void ncclResetDebugInitInternal(void)
    __attribute__((weak, alias("pncclResetDebugInit")));
