#include "loader/tuning.h"

#include <sys/param.h>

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
    { COLUMN(type), .type = WEFT_PARAM_CHOICE, .default_text = "any",
      .choices = "any,int8,uint8,int32,uint32,int64,uint64,float16,float32,float64,bfloat16,"
                 "float8_e4m3,float8_e5m2",
      .help = "The type of their elements." },
    { COLUMN(ranks), .type = WEFT_PARAM_INT, .default_text = "0",
      .help = "It applies only to communicators of so many ranks; 0 is any." },
    { COLUMN(min_ranks), .type = WEFT_PARAM_INT, .default_text = "0",
      .help = "Only to those of at least so many." },
    { COLUMN(max_ranks), .type = WEFT_PARAM_INT, .default_text = "0",
      .help = "Only to those of at most so many; 0 is any." },
    { COLUMN(hosts), .type = WEFT_PARAM_INT, .default_text = "0",
      .help = "Only to those on so many hosts; 0 is any." },
    { COLUMN(min_hosts), .type = WEFT_PARAM_INT, .default_text = "0",
      .help = "Only to those on at least so many." },
    { COLUMN(max_hosts), .type = WEFT_PARAM_INT, .default_text = "0",
      .help = "Only to those on at most so many; 0 is any." },
    { COLUMN(arch), .type = WEFT_PARAM_TEXT,
      .help = "Only to those whose architecture begins so, as `weft explain` shows it." },
    { COLUMN(communicator), .type = WEFT_PARAM_TEXT,
      .help = "Only to those of this name, in which * and ? are wildcards." },
    { 0 },
};

static struct weft_count_range range_of(int64_t exactly, int64_t min, int64_t max)
{
    return (struct weft_count_range){
        .min = MAX(1, MAX(exactly, min)),
        .max = MIN(exactly ? exactly : INT64_MAX, max ? max : INT64_MAX),
    };
}

struct weft_count_range weft_tuning_ranks(const struct weft_tuning_row *row)
{
    return range_of(row->ranks, row->min_ranks, row->max_ranks);
}

struct weft_count_range weft_tuning_hosts(const struct weft_tuning_row *row)
{
    return range_of(row->hosts, row->min_hosts, row->max_hosts);
}
