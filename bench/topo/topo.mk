# `make bench-topo` times the loading of two machines, one ten times the size of the other.

$(BUILD)/bin/bench-topo: $(BUILD)/obj/bench/topo/load.o $(BUILD)/lib/libweft.so
	@mkdir -p $(@D)
	$(call QUIET,LD) $(LINK) $< $(USE_LIBWEFT) -o $@

.PHONY: bench-topo
bench-topo: all $(BUILD)/bin/bench-topo
	$(BUILD)/bin/bench-topo $(BENCH_FLAGS)
