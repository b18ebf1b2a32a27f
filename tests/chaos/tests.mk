# `make test-chaos` runs CHAOS_ROUNDS rounds of recovery, with every timeout at its default.

.PHONY: test-chaos
test-chaos: test-programs
	CHAOS_ROUNDS=$${CHAOS_ROUNDS:-2000} $(TESTS)/weft-tests chaos.survivors

TEST_NEEDS += $(TESTS)/train
$(TESTS)/train: examples/elastic/train.c $(BUILD)/lib/libweft.so
	@mkdir -p $(@D)
	$(call QUIET,CC) $(LINK) $(LANGUAGE) $(WARNINGS) $< $(USE_LIBWEFT) -o $@
