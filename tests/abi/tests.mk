TEST_NEEDS += $(TESTS)/nccl-program
$(TESTS)/nccl-program: tests/clients/nccl_program.c compat/nccl/nccl.h $(DROP_INS)
	$(call QUIET,CC) $(LINK) -Icompat/nccl $< -L$(BUILD)/lib/weft-compat -lnccl -Wl,-rpath-link,$(BUILD)/lib -o $@
