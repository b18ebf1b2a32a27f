/*
 * Open MPI's internal interface. The Makefile builds the component only if this file compiles, so
 * all that the component needs of Open MPI is included and checked here.
 */
#ifndef WEFT_OMPI_OPEN_MPI_H
#define WEFT_OMPI_OPEN_MPI_H

#include <ompi_config.h>

#include <mpi.h>
#include <ompi/communicator/communicator.h>
#include <ompi/datatype/ompi_datatype.h>
#include <ompi/mca/coll/coll.h>
#include <ompi/mca/pml/base/base.h>
#include <ompi/mca/pml/pml.h>
#include <ompi/runtime/params.h>
#include <opal/datatype/opal_convertor.h>
#include <opal/runtime/opal_progress.h>
#include <opal/util/output.h>

#if OMPI_MAJOR_VERSION == 4 && OMPI_MINOR_VERSION == 1 && defined(MCA_COLL_BASE_VERSION_2_0_0)
#define COLL_INTERFACE_VERSION MCA_COLL_BASE_VERSION_2_0_0
#elif OMPI_MAJOR_VERSION == 5 && OMPI_MINOR_VERSION == 0 && defined(MCA_COLL_BASE_VERSION_2_4_0)
#define COLL_INTERFACE_VERSION MCA_COLL_BASE_VERSION_2_4_0
#include <opal/mca/accelerator/base/base.h>
#else
#error "the component knows Open MPI 4.1 and 5.0"
#endif

typedef int bcast_function(void *, int, ompi_datatype_t *, int, ompi_communicator_t *,
                           mca_coll_base_module_t *);
_Static_assert(_Generic((mca_coll_base_module_bcast_fn_t)0, bcast_function * : 1, default : 0),
               "the component knows collectives whose counts are ints");

#endif
