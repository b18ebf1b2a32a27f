# `make bench-recovery` times the way from a rank's death to the survivors' first collective.

$(BUILD)/bin/bench-recovery: $(BUILD)/obj/bench/recovery/recovery.o $(BUILD)/lib/libweft.so
	@mkdir -p $(@D)
	$(call QUIET,LD) $(LINK) $< $(USE_LIBWEFT) -o $@

.PHONY: bench-recovery
bench-recovery: all $(BUILD)/bin/bench-recovery
	$(BUILD)/bin/bench-recovery $(BENCH_FLAGS)
