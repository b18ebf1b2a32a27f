#ifndef WEFT_OMPI_COLLECTIVES_H
#define WEFT_OMPI_COLLECTIVES_H

#include "module.h"

/** Fill in the functions of EACH_COLLECTIVE. */
void collectives_install(mca_coll_base_module_t *module);

#endif
