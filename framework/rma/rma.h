/* Remote memory access: where its life hangs on a communicator's. It holds nothing yet. */
#ifndef WEFT_RMA_RMA_H
#define WEFT_RMA_RMA_H

#include "comm/comm.h"

#define weft_rma_open(comm) WEFT_OK
#define weft_rma_stop(comm) (void)(comm)
#define weft_rma_close(comm) (void)(comm)

#endif
