# `make bench-growth` shows whether a call costs more when many things are open. BENCH_FLAGS picks rows by a word.

$(BUILD)/obj/bench/growth/%.o: INCLUDES = -Ibench -Itools

$(BUILD)/bin/bench-growth: $(call objects,$(call sources_in,bench/growth) tools/gpu/client.c) $(BUILD)/lib/libweft.so
	@mkdir -p $(@D)
	$(call QUIET,LD) $(LINK) $(filter %.o,$^) $(USE_LIBWEFT) -ldl -o $@

.PHONY: bench-growth
bench-growth: test-programs $(BUILD)/bin/bench-growth
	$(BUILD)/bin/bench-growth $(abspath $(TESTS))/doubles $(BENCH_FLAGS)
