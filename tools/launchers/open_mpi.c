#include <dlfcn.h>
#include <stdlib.h>

#include "commands.h"
#include "launchers/launchers.h"

/* As in Open MPI's mpif.h. Unlike the C handles, these are numbers and need no symbol. */
#define FORTRAN_COMM_WORLD 0
#define FORTRAN_BYTE 1

int share_id_by_open_mpi(struct id_source *source, struct launched *self)
{
    void *library = dlopen("libmpi.so.40", RTLD_NOW | RTLD_GLOBAL);
    if (!library)
        return usage_error("PMIx is not usable, and %s; install libpmix, add Open MPI to "
                           "LD_LIBRARY_PATH, or pass --rendezvous",
                           dlerror());
    int (*init)(int *, char ***) = dlsym(library, "MPI_Init");
    int (*broadcast)(void *, int, void *, int, void *) = dlsym(library, "MPI_Bcast");
    int (*finalize)(void) = dlsym(library, "MPI_Finalize");
    void *(*type_of)(int) = dlsym(library, "MPI_Type_f2c");
    void *(*comm_of)(int) = dlsym(library, "MPI_Comm_f2c");

    if (!init || !broadcast || !finalize || !type_of || !comm_of || init(NULL, NULL) != 0)
        return usage_error("libmpi.so.40 does not start as Open MPI does; pass --rendezvous");
    if (self->rank == 0 && !source->make(source, &self->id))
        return EXIT_FAILURE; /* mpirun then ends the others */
    broadcast(&self->id, sizeof(self->id), type_of(FORTRAN_BYTE), 0, comm_of(FORTRAN_COMM_WORLD));
    finalize();
    return 0;
}
