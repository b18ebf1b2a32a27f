#include "loader/tuning.h"

#define COLUMN(member)                                                                             \
    .name = #member, .offset = offsetof(struct weft_tuning_row, member),                           \
    .flags = WEFT_PARAM_SAME_ON_ALL_RANKS

const struct weft_param weft_tuning_columns[] = {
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
      .help = "Only to those whose architecture begins so, as `weft explain` shows it." },
    { 0 },
};
