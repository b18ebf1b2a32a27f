# v1/ has the headers of the first release. They never change.
$(TESTS)/fixtures/v1/%.so: LANGUAGE := -std=c11 -D_GNU_SOURCE -Itests/abi/v1
$(eval $(call fixture,v1/coll_star,../../examples/coll_star/coll_star.c))
$(eval $(call fixture,v1/net_simple,../../examples/net_simple/net_simple.c))

TEST_NEEDS += $(TESTS)/nccl-program
$(TESTS)/nccl-program: tests/clients/nccl_program.c compat/nccl/nccl.h $(DROP_INS)
	$(call QUIET,CC) $(LINK) -Icompat/nccl $< -L$(BUILD)/lib/weft-compat -lnccl -Wl,-rpath-link,$(BUILD)/lib -o $@
