# v1/ has the headers and examples of the first release. They never change.
$(TESTS)/fixtures/v1/%.so: LANGUAGE := -std=c11 -D_GNU_SOURCE -Itests/abi/v1
$(eval $(call fixture,v1/coll_star,../abi/v1/examples/coll_star.c))
$(eval $(call fixture,v1/net_simple,../abi/v1/examples/net_simple.c))

TEST_NEEDS += $(TESTS)/release-program
$(TESTS)/release-program: tests/clients/release_program.c $(BUILD)/lib/libweft.so
	@mkdir -p $(@D)
	$(call QUIET,CC) $(LINK) -std=c11 -Itests/abi/v1 $< $(USE_LIBWEFT) -o $@

TEST_NEEDS += $(TESTS)/nccl-program
$(TESTS)/nccl-program: tests/clients/nccl_program.c compat/nccl/nccl.h $(DROP_INS)
	$(call QUIET,CC) $(LINK) -Icompat/nccl $< -L$(BUILD)/lib/weft-compat -lnccl -Wl,-rpath-link,$(BUILD)/lib -o $@
