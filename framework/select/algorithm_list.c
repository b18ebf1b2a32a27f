#include "select/algorithm_list.h"

#include <ctype.h>
#include <strings.h>
#include <sys/param.h>
#include <weft/c_locale.h>

#include "base/error.h"
#include "comm/names.h"

#define ENTRY_BYTES 512
#define NO_COLON (-1)
#define NO_SUCH_COLLECTIVE (-2)

/* "AllReduce" and "all_reduce" have the same letters. */
static bool has_letters_of(const char *text, const char *end, const char *name)
{
    for (; text < end; text++) {
        if (!isalpha((unsigned char)*text))
            continue;
        name += strspn(name, "_");
        if (tolower((unsigned char)*text) != *name++)
            return false;
    }
    return !*name;
}

/* The collective that @p entry names before its colon. */
static int collective_of(const char *entry)
{
    const char *colon = entry + strcspn(entry, ":;");

    if (*colon != ':')
        return NO_COLON;
    for (unsigned i = 0; i < WEFT_NUM_COLLECTIVES; i++)
        if (has_letters_of(entry, colon, weft_collective_name(i)))
            return (int)i;
    return NO_SUCH_COLLECTIVE;
}

/* The start of the entry at or after @p at. It is empty at the end of the list. */
static const char *entry_from(const char *at)
{
    return at + strspn(at, "; ");
}

static const char *entry_after(const char *entry)
{
    return entry_from(strchrnul(entry, ';'));
}

/* NCCL's names for a call's own list may end in that of its protocol. */
static bool is_nccl_name(const char *given, const char *name)
{
    size_t length = strlen(name);

    return strncasecmp(given, name, length) == 0 &&
           (!given[length] || strcasecmp(given + length, "_simple") == 0);
}

bool weft_offer_answers_to(const struct weft_offer *offer, const char *name)
{
    return is_nccl_name(name, offer->name) ||
           (offer->nccl_name && is_nccl_name(name, offer->nccl_name));
}

/* A list that was written for exact algorithms must never reach a lossy one. */
static bool is_meant(const struct weft_choice *choice, const char *name)
{
    if (weft_choice_has_full_name(choice, name))
        return true;
    if (weft_offer_is_lossy(&choice->offer))
        return !choice->needs_full_name && strcasecmp(name, choice->offer.name) == 0;
    return weft_offer_answers_to(&choice->offer, name);
}

static bool is_listed(const struct weft_rule *rule, const struct weft_choice *choice)
{
    const char *list = rule->names;
    char entry[ENTRY_BYTES];
    char name[128];

    if (*list == ';' || !weft_next_item(&list, ';', entry, sizeof(entry)))
        return false;
    for (const char *rest = entry; weft_next_item(&rest, ',', name, sizeof(name));)
        if (is_meant(choice, name))
            return true;
    return false;
}

/* The last entry for the collective counts. */
static struct weft_rule rule_of(const char *list, enum weft_collective collective,
                                bool takes_unnamed)
{
    const char *names = "";

    for (const char *entry = entry_from(list); *entry; entry = entry_after(entry)) {
        if (collective_of(entry) == (int)collective)
            names = strchr(entry, ':') + 1;
        else if (collective_of(entry) == NO_COLON && takes_unnamed)
            names = entry;
    }
    names += strspn(names, " ");
    bool prefers = *names && *names != ';' && *names != '^';
    return (struct weft_rule){ .effect = prefers ? WEFT_RULE_PREFERS : WEFT_RULE_AVOIDS,
                               .row = (int)collective,
                               .matches = is_listed,
                               .names = *names == '^' ? names + 1 : names };
}

struct weft_rule weft_rule_of_list(const char *list, enum weft_collective collective)
{
    bool nccl_has_algorithms =
        (weft_collective_reduces(collective) && !weft_collective_is_uneven(collective)) ||
        collective == WEFT_ALL_GATHER || collective == WEFT_BROADCAST;

    return rule_of(list, collective, nccl_has_algorithms);
}

struct weft_rule weft_rule_of_own_list(const char *list, enum weft_collective collective)
{
    return strchr(list, ':') ? weft_rule_of_list(list, collective)
                             : rule_of(list, collective, true);
}

weft_status weft_algorithms_check(const char *list, const char *place)
{
    WEFT_USE_C_LOCALE();
    const char *first = entry_from(list);

    for (const char *entry = first; *entry; entry = entry_after(entry)) {
        int named = collective_of(entry);
        if (named == NO_SUCH_COLLECTIVE || (named == NO_COLON && entry != first))
            return weft_fail(WEFT_INVALID_USAGE, 0,
                             "%s: \"%.*s\" does not start with a collective and a colon; write a "
                             "list like NAME,NAME;allreduce:^NAME, with names from `weft explain`",
                             place, (int)MIN(strcspn(entry, ";"), 60), entry);
    }
    return WEFT_OK;
}

weft_status weft_algorithms_check_setting(const struct weft_runtime *runtime)
{
    const struct weft_setting *setting = weft_settings_find(&runtime->settings, "algorithms");
    return weft_algorithms_check(setting->text, weft_setting_place(setting));
}
