$(BUILD)/bin/cliffs: $(call objects,bench/clients/cliffs.c) $(BUILD)/lib/libweft.so
	@mkdir -p $(@D)
	$(call QUIET,LD) $(LINK) $< $(USE_LIBWEFT) -o $@

.PHONY: bench-cliffs
bench-cliffs: all $(BUILD)/bin/cliffs
	WEFT_SOCKET_IFNAME=lo $(BUILD)/bin/cliffs

$(BUILD)/bin/mpi-overheads: $(call objects,bench/clients/mpi_overheads.c)
	@mkdir -p $(@D)
	$(call QUIET,LD) $(LINK) $< $(MPI_LIBS) -o $@

.PHONY: bench-mpi-overheads
bench-mpi-overheads: all $(BUILD)/bin/mpi-overheads
	bench/clients/mpi_overheads.sh $(BUILD)/bin/weft $(BUILD)/bin/mpi-overheads $(RANKS)
