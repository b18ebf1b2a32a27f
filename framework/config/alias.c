#include "config/alias.h"

#include <errno.h>
#include <inttypes.h>
#include <stdio.h>
#include <strings.h>
#include <sys/param.h>

#include "base/log.h"

#define DEFAULT INT64_MIN
#define BELOW(number) INT64_MIN, ((number)-1)
#define ABOVE(number) ((number) + 1), INT64_MAX
#define EXACTLY(number) (number), (number)

enum conversion {
    BECOMES,  /* the operand */
    LOW_BITS, /* that the operand masks, since that is all of it that the NIC is given */
    LIMITED,  /* to the parameter's range, with a warning */
};

/* The first row that holds the number applies. With none, a flag is whether it is not 0. */
static const struct number_reading {
    const char *name;
    int64_t from, to;
    enum conversion conversion;
    int64_t operand;
} numbers[] = {
    { "NCCL_CUMEM_ENABLE", EXACTLY(-2), BECOMES, DEFAULT },
    { "NCCL_CUMEM_ENABLE", BELOW(0), BECOMES, 0 },
    { "NCCL_CUMEM_ENABLE", ABOVE(1), BECOMES, 1 },
    { "NCCL_GRAPH_MIXING_SUPPORT", BELOW(0), BECOMES, DEFAULT },
    { "NCCL_GRAPH_MIXING_SUPPORT", ABOVE(1), BECOMES, DEFAULT },
    { "NCCL_IB_ADAPTIVE_ROUTING", EXACTLY(-2), BECOMES, DEFAULT },
    { "NCCL_IB_ADAPTIVE_ROUTING", BELOW(0), BECOMES, 1 },
    { "NCCL_IB_ADAPTIVE_ROUTING", ABOVE(1), BECOMES, 1 },
    { "NCCL_IB_AR_THRESHOLD", EXACTLY(-2), BECOMES, DEFAULT },
    { "NCCL_IB_AR_THRESHOLD", BELOW(0), BECOMES, 0 },
    { "NCCL_IB_FIFO_TC", EXACTLY(-1), BECOMES, -1 },
    { "NCCL_IB_FIFO_TC", INT64_MIN, INT64_MAX, LOW_BITS, 0xff },
    { "NCCL_IB_GID_INDEX", BELOW(0), BECOMES, -1 },
    { "NCCL_IB_MQP_RETRY_CNT", INT64_MIN, INT64_MAX, LIMITED, 0 },
    { "NCCL_IB_MQP_RETRY_SLEEP_MSEC", INT64_MIN, INT64_MAX, LIMITED, 0 },
    { "NCCL_IB_PCI_RELAXED_ORDERING", BELOW(0), BECOMES, 0 },
    { "NCCL_IB_PCI_RELAXED_ORDERING", EXACTLY(2), BECOMES, DEFAULT },
    { "NCCL_IB_PCI_RELAXED_ORDERING", ABOVE(2), BECOMES, 0 },
    { "NCCL_IB_QPS_PER_CONNECTION", ABOVE(0), LIMITED, 0 },
    { "NCCL_IB_RETRY_CNT", ABOVE(0), LIMITED, 0 },
    { "NCCL_IB_SL", EXACTLY(-1), BECOMES, -1 },
    { "NCCL_IB_SL", INT64_MIN, INT64_MAX, LOW_BITS, 0xf },
    { "NCCL_IB_TC", EXACTLY(-1), BECOMES, -1 },
    { "NCCL_IB_TC", INT64_MIN, INT64_MAX, LOW_BITS, 0xff },
    { "NCCL_IB_TIMEOUT", BELOW(0), BECOMES, 0 },
    { "NCCL_IB_TIMEOUT", ABOVE(31), BECOMES, 0 },
    { "NCCL_MAX_CTAS", BELOW(1), BECOMES, DEFAULT },
    { "NCCL_MAX_CTAS", ABOVE(0), LIMITED, 0 },
    { "NCCL_MIN_CTAS", BELOW(1), BECOMES, DEFAULT },
    { "NCCL_MIN_CTAS", ABOVE(0), LIMITED, 0 },
    { "NCCL_NCHANNELS_PER_NET_PEER", BELOW(1), BECOMES, DEFAULT },
    { "NCCL_NET_GDR_READ", BELOW(0), BECOMES, -1 },
    { "NCCL_NET_GDR_READ", ABOVE(1), BECOMES, 1 },
    { "NCCL_P2P_DISABLE", BELOW(0), BECOMES, 0 },
    { "NCCL_P2P_DISABLE", ABOVE(1), BECOMES, 0 },
    { "NCCL_RMA_EAGER_INIT", BELOW(0), BECOMES, DEFAULT },
    { "NCCL_RMA_EAGER_INIT", ABOVE(1), BECOMES, DEFAULT },
    { "NCCL_SHM_DISABLE", BELOW(0), BECOMES, 0 },
    { "NCCL_SHM_DISABLE", ABOVE(1), BECOMES, 0 },
};

static const struct {
    const char *name, *theirs, *ours;
} words[] = {
    { "NCCL_DEBUG", "ABORT", "info" },
    { "NCCL_NET_MERGE_LEVEL", "P2C", "PXB" },
    { "NCCL_NET_MERGE_LEVEL", "PXN", "PXB" },
};

static int64_t convert(const struct weft_param *param, const struct weft_nccl_variable *variable,
                       int64_t number)
{
    for (const struct number_reading *row = numbers; row < numbers + WEFT_LENGTH(numbers); row++) {
        if (strcmp(row->name, variable->name) != 0 || number < row->from || number > row->to)
            continue;
        if (row->conversion != LIMITED)
            return row->conversion == BECOMES ? row->operand : number & row->operand;
        int64_t limited = MAX(param->min, param->max ? MIN(number, param->max) : number);
        if (limited != number)
            weft_log(WEFT_LOG_WARN, "%s is %" PRId64 ", which is out of range; using %" PRId64,
                     variable->place, number, limited);
        return limited;
    }
    return number;
}

/*
 * Upstream takes the digits that a value starts with, in any C base, and keeps its default if none.
 */
static bool translate_number(const struct weft_param *param,
                             const struct weft_nccl_variable *variable, char *text)
{
    char *end;

    errno = 0;
    int64_t number = strtoll(variable->value, &end, 0);
    if (end == variable->value || errno) {
        weft_log(WEFT_LOG_WARN, "%s must be a number%s, not \"%.76s\"; ignoring it",
                 variable->place, param->type == WEFT_PARAM_BOOL ? " such as 0 or 1" : "",
                 variable->value);
        return false;
    }
    if (end[strspn(end, " \t\r\n")])
        weft_log(WEFT_LOG_WARN,
                 "%s is \"%.76s\", which means %" PRId64 " as in NCCL; write digits only",
                 variable->place, variable->value, number);
    number = convert(param, variable, number);
    snprintf(text, WEFT_MAX_VALUE_BYTES, "%" PRId64,
             param->type == WEFT_PARAM_BOOL ? number != 0 : number);
    return number != DEFAULT;
}

bool weft_alias_translate(const struct weft_param *param, const struct weft_nccl_variable *variable,
                          char text[WEFT_MAX_VALUE_BYTES + 1])
{
    const char *value = variable->value;

    if (param->type == WEFT_PARAM_BOOL || param->type == WEFT_PARAM_INT ||
        param->type == WEFT_PARAM_SIZE)
        return translate_number(param, variable, text);
    for (size_t i = 0; i < WEFT_LENGTH(words); i++)
        if (strcmp(words[i].name, variable->name) == 0 && strcasecmp(words[i].theirs, value) == 0)
            value = words[i].ours;
    snprintf(text, WEFT_MAX_VALUE_BYTES + 1, "%s", value);
    if (strcmp(variable->name, "NCCL_SOCKET_IFNAME") != 0 || value[1])
        return true;
    weft_log(WEFT_LOG_WARN, "%s has one letter, which NCCL passes over too; give two or more",
             variable->place);
    return false;
}
