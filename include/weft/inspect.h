/* What Weft has found and chosen, as JSON text. Release each result with free(). */
#ifndef WEFT_INSPECT_H
#define WEFT_INSPECT_H

#include <stdbool.h>
#include <weft/weft.h>

#ifdef __cplusplus
extern "C" {
#endif

/** The components and settings that a communicator made now would see. */
WEFT_EXPORT weft_status weft_inspect_runtime(char **json);

/** One of NCCL's or RCCL's variables, from the environment or nccl.conf; empty if it is unset. */
WEFT_EXPORT weft_status weft_get_nccl_variable(const char *name, char *value, size_t size);

/** The JSON Schema of configuration files, for the components found. */
WEFT_EXPORT weft_status weft_inspect_schema(char **json);

/** The accelerator, algorithms and links of @p comm, which must be idle. */
WEFT_EXPORT weft_status weft_inspect_comm(weft_comm *comm, char **json);

/** The communicators of another process of this user, or of this one. They may be busy. */
WEFT_EXPORT weft_status weft_inspect_process(int pid, char **json);

/** The same of every process on this host that has a communicator, and that this user may look
 * into. */
WEFT_EXPORT weft_status weft_inspect_node(char **json);

/** Every rank of that process's communicators, on any host. One that does not answer costs 2 s. */
WEFT_EXPORT weft_status weft_inspect_job(int pid, char **json);

/** What the files that log.recorder has left in @p directory say. */
WEFT_EXPORT weft_status weft_inspect_records(const char *directory, char **json);

/** This machine if @p file is NULL, or else the one that the XML file describes. */
WEFT_EXPORT weft_status weft_inspect_topology(const char *file, char **json);

#define WEFT_QUESTION_SEND_RECV (-1)

struct weft_question {
    size_t size;    /* sizeof(struct weft_question) */
    int collective; /* an enum weft_collective of weft/coll.h, or WEFT_QUESTION_SEND_RECV */
    weft_datatype type;
    weft_red_op op;
    size_t bytes; /* of a rank's larger buffer */
    int rank, nranks, nhosts;
    const char *topology_file; /* NULL for this machine */
    int on_host;               /* the buffers are, even if there are GPUs */
    int grouped;
    int ranks_per_gpu; /* that share it as threads of one process, and so get fewer blocks; 0 is 1
                        */
    const char *name;  /* the communicator's, for tuning rules; or NULL */
};

/** The algorithm, transports and NICs that such a call would get, and why the others lose. */
WEFT_EXPORT weft_status weft_inspect_choice(const struct weft_question *question, char **json);

/**
 * Read a size as settings write it, such as "4096", "1.5M" or "4 MiB". False if it is none. "MB" is
 * refused, since it means a million bytes to some and 2^20 to others.
 */
WEFT_EXPORT bool weft_parse_size(const char *text, uint64_t *bytes);

/** Check a configuration file by itself, or several joined by colons. Warnings go to the log. */
WEFT_EXPORT weft_status weft_check_config(const char *path);

#ifdef __cplusplus
}
#endif

#endif
