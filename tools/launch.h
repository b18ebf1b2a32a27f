/* Gets a job's ranks running, each with the same id. */
#ifndef WEFT_TOOLS_LAUNCH_H
#define WEFT_TOOLS_LAUNCH_H

#include <stdbool.h>
#include <weft/weft.h>

struct launched {
    int rank, nranks;
    weft_unique_id id;
};

/** Whether mpirun, srun or torchrun has started this process. */
bool has_launcher(void);

/** This process's number among those of its host, if the launcher tells; otherwise @p rank. */
int local_rank(int rank);

/** Where the bytes of an id come from. Each call says what is wrong if it returns false. */
struct id_source {
    /** On rank 0, if the launcher can pass bytes to the others. */
    bool (*make)(struct id_source *self, weft_unique_id *id);

    /** Otherwise on every rank, from where rank 0 is and a text that tells jobs apart. */
    bool (*derive)(struct id_source *self, weft_unique_id *id, const char *host, int port,
                   const char *job);
};

/* The two steps of launch() under a launcher. Each returns an exit status. */
int read_launcher_rank(struct launched *self);
int share_id(struct id_source *source, const char *rendezvous, struct launched *self);

/** Returns an exit status. */
typedef int rank_main(const struct launched *self, const void *argument);

/**
 * Run @p run as this process's rank of a launcher's job or, if there is none, on @p ranks local
 * processes (0: the default). @p rendezvous is "HOST:PORT" or NULL. Returns an exit status.
 */
int launch(long ranks, const char *rendezvous, rank_main *run, const void *argument);

/** Call @p run on each of @p count items of @p size bytes: on the first here, on the rest in
 * threads. */
void run_in_threads(void *(*run)(void *item), void *items, size_t size, int count);

#endif
