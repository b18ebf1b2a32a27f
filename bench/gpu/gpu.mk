# `make bench-gpu NCCL=PATH/libnccl.so.2` runs Weft's drop-in and that library side by side, and
# then Weft alone over a net that moves nothing. BENCH_FLAGS go to versus-nccl.

$(BUILD)/obj/bench/gpu/%.o: INCLUDES = -Itools -Icompat

$(BUILD)/bin/versus-nccl: $(call objects,bench/gpu/versus_nccl.c bench/gpu/patterns.c tools/gpu/client.c)
	@mkdir -p $(@D)
	$(call QUIET,LD) $(LINK) $^ -ldl -o $@

$(BUILD)/bin/net-ceiling: $(call objects,bench/gpu/net_ceiling.c tools/gpu/client.c) $(BUILD)/lib/libweft.so
	$(call QUIET,LD) $(LINK) $(filter %.o,$^) $(USE_LIBWEFT) -ldl -o $@

$(BUILD)/bench/null/net_null.so: $(call objects,bench/gpu/net_null.c)
	@mkdir -p $(@D)
	$(call QUIET,LD) $(LINK) $(SHARED) $^ -o $@
	@chmod o-w $@ $(@D)

.PHONY: bench-gpu bench-gpu-programs
bench-gpu-programs: all $(BUILD)/bin/versus-nccl $(BUILD)/bin/net-ceiling $(BUILD)/bench/null/net_null.so
bench-gpu: bench-gpu-programs
	$(BUILD)/bin/versus-nccl $(BENCH_FLAGS) $(GPU) $(BUILD)/lib/weft-compat/libnccl.so.2 $(NCCL) >$(BUILD)/bench/gpu.json
	awk -f bench/gpu/report.awk -v svg=$(BUILD)/bench/gpu.svg $(BUILD)/bench/gpu.json
	$(BUILD)/bin/net-ceiling $(GPU) $(abspath $(BUILD))/bench/null
