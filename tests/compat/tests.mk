ifneq ($(filter $(OMPI_COMPONENT),$(EXTRA_TARGETS)),)
TEST_NEEDS += $(TESTS)/mpi-program
$(TESTS)/mpi-program: tests/clients/mpi_program.c
	@mkdir -p $(@D)
	$(call QUIET,CC) $(CC) $(CFLAGS) $(shell $(MPICC) --showme:compile) $< $(shell $(MPICC) --showme:link) -o $@
endif

.PHONY: test-torch
test-torch: all
	tests/compat/pytorch.sh $(BUILD)
