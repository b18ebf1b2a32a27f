ifneq ($(filter $(OMPI_COMPONENT),$(EXTRA_TARGETS)),)
TEST_NEEDS += $(addprefix $(TESTS)/mpi-,program scenarios random)
$(TESTS)/mpi-%: tests/clients/mpi_%.c
	@mkdir -p $(@D)
	$(call QUIET,CC) $(CC) -D_GNU_SOURCE -pthread $(CFLAGS) $(shell $(MPICC) --showme:compile) $< $(shell $(MPICC) --showme:link) -o $@
endif

# Also 128 ranks, and MPI_ROUNDS random programs over each of Open MPI's components.
.PHONY: test-mpi
test-mpi: test-programs
	TEST_LARGE=1 MPI_ROUNDS=$${MPI_ROUNDS:-3} $(TESTS)/weft-tests open_mpi.

.PHONY: test-torch
test-torch: all
	tests/compat/pytorch.sh $(BUILD)
