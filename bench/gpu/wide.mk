# `make bench-gpu-wide NCCL=PATH/libnccl.so.2` times many kinds of call beside that library, as shipped
# and at its best. BENCH_FLAGS go to wide.py; `--seed N` draws other cases.

$(BUILD)/obj/bench/gpu/wide/%.o: INCLUDES = -Itools -Icompat -Ibench

$(BUILD)/bin/gpu-wide: $(call objects,$(call sources_in,bench/gpu/wide) tools/gpu/client.c tools/reference/numbers.c)
	@mkdir -p $(@D)
	$(call QUIET,LD) $(LINK) $^ -ldl -lm -o $@

.PHONY: bench-gpu-wide
bench-gpu-programs: $(BUILD)/bin/gpu-wide
bench-gpu-wide: all $(BUILD)/bin/gpu-wide
	bench/gpu/wide.py --build $(BUILD) --out $(BUILD)/bench/wide --gpu $(GPU) --nccl $(NCCL) $(BENCH_FLAGS)
