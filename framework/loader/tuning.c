#include "loader/tuning.h"

#include <string.h>
#include <strings.h>

#define COLUMN(member)                                                                             \
    .name = #member, .offset = offsetof(struct weft_rule, member),                                 \
    .flags = WEFT_PARAM_SAME_ON_ALL_RANKS

const struct weft_param weft_rule_columns[] = {
    { COLUMN(use), .type = WEFT_PARAM_TEXT,
      .help = "COMPONENT/ALGORITHM as `weft explain` lists them, or a component alone." },
    { COLUMN(collective), .type = WEFT_PARAM_CHOICE, .default_text = "any",
      .choices = "any,all_reduce,all_gather,reduce_scatter,all_to_all,all_to_allv,broadcast,reduce,"
                 "gather,scatter,barrier,send_recv,all_gatherv,reduce_scatterv,gatherv,scatterv",
      .help = "The calls that it applies to." },
    { COLUMN(min_bytes), .type = WEFT_PARAM_SIZE, .default_text = "0",
      .help = "The smallest of them, by a rank's larger buffer." },
    { COLUMN(max_bytes), .type = WEFT_PARAM_SIZE, .default_text = "unlimited",
      .help = "The largest." },
    { COLUMN(ranks), .type = WEFT_PARAM_INT, .default_text = "0",
      .help = "It applies only to communicators of so many ranks; 0 is any." },
    { COLUMN(hosts), .type = WEFT_PARAM_INT, .default_text = "0",
      .help = "Only to those on so many hosts; 0 is any." },
    { COLUMN(arch), .type = WEFT_PARAM_TEXT,
      .help = "Only to those whose architecture begins so, such as host or gfx942." },
    { 0 },
};

bool weft_rule_names(const struct weft_rule *rule, const char *component,
                     const struct weft_offer *offer)
{
    size_t length = strlen(component);
    const char *rest = rule->use + strnlen(rule->use, length);

    return (!rule->collective || rule->collective == weft_offer_row(offer) + 1) &&
           strncasecmp(rule->use, component, length) == 0 &&
           (!*rest || (*rest == '/' && strcasecmp(rest + 1, offer->name) == 0));
}

bool weft_rule_applies(const struct weft_rule *rule, const struct weft_layout *layout)
{
    return (!rule->ranks || rule->ranks == layout->nranks) &&
           (!rule->hosts || rule->hosts == layout->nhosts) &&
           strncasecmp(layout->arch, rule->arch, strlen(rule->arch)) == 0;
}
