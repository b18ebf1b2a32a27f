/* Checks that all ranks have derived the same table. */
#include "comm/agree.h"

#include "base/hash.h"
#include "select/table.h"

static uint64_t digest_of(const struct weft_choice *choice, uint64_t digest)
{
    const struct weft_offer *offer = &choice->offer;
    const uint64_t fields[] = {
        (uint64_t)weft_offer_row(offer),
        weft_hash_text(offer->name),
        (uint64_t)offer->score,
        offer->min_bytes,
        offer->max_bytes,
        offer->excluded_types,
        offer->excluded_ops,
        offer->start_ns,
        offer->ns_per_mib,
        choice->needs_naming,
        choice->groups_barred_by != NULL,
        choice->types_barred_by != NULL,
    };

    for (size_t i = 0; i < WEFT_LENGTH(fields); i++)
        digest = weft_hash_mix(digest, fields[i] + 1);
    return digest;
}

static void write_digests(const struct weft_comm *comm, FILE *terms)
{
    const weft_modules *modules = &comm->runtime->modules;
    const struct weft_table *table = comm->table;
    const struct weft_rows *tuning = &comm->runtime->core.tuning;
    char key[WEFT_MAX_KEY_BYTES];

    /* Ranks may give one communicator different names. */
    for (size_t i = 0; i < tuning->count; i++) {
        const struct weft_tuning_row *row = (const struct weft_tuning_row *)tuning->rows + i;
        snprintf(key, sizeof(key), "whether tuning.%s fits the communicator's name", row->name);
        if (*row->communicator)
            weft_write_term(
                terms, key,
                json_object_new_boolean(weft_tuning_applies(row, &comm->layout, comm->name)));
    }
    for (size_t m = 0; m < modules->count; m++) {
        const struct weft_module *module = modules->items[m];
        uint64_t digest = 0;
        if (module->kind != WEFT_KIND_COLL || !module->config)
            continue;
        for (size_t i = 0; i < table->choices.count; i++)
            if (table->choices.items[i].module == module)
                digest = digest_of(&table->choices.items[i], digest);
        snprintf(key, sizeof(key), "the digest of the offers of %s", module->name);
        weft_write_term(terms, key, json_object_new_int64((int64_t)digest));
    }
}

weft_status weft_table_agree(struct weft_comm *comm)
{
    weft_status status = weft_table_build(comm);
    return status == WEFT_OK ? weft_agree_on_terms(comm, write_digests) : status;
}
