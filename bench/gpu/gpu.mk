# `make bench-gpu NCCL=PATH/libnccl.so.2` runs Weft's drop-in and that library side by side.

$(BUILD)/obj/bench/gpu/%.o: INCLUDES = -Itools -Icompat

$(BUILD)/bin/versus-nccl: $(call objects,bench/gpu/versus_nccl.c bench/gpu/patterns.c tools/gpu/client.c)
	@mkdir -p $(@D)
	$(call QUIET,LD) $(LINK) $^ -ldl -o $@

.PHONY: bench-gpu
bench-gpu: all $(BUILD)/bin/versus-nccl
	@mkdir -p $(BUILD)/bench
	$(BUILD)/bin/versus-nccl $(GPU) $(BUILD)/lib/weft-compat/libnccl.so.2 $(NCCL) >$(BUILD)/bench/gpu.json
	awk -f bench/report.awk -v svg=$(BUILD)/bench/gpu.svg -v title="8 ranks on one GPU, against NCCL" \
		$(BUILD)/bench/gpu.json
