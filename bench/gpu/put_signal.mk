# `make bench-gpu` also has the round trip of a put and its signal, which this target runs alone.

$(BUILD)/bin/put-signal: $(call objects,bench/gpu/put_signal.c tools/gpu/client.c)
	@mkdir -p $(@D)
	$(call QUIET,LD) $(LINK) $^ -ldl -o $@

.PHONY: bench-put-signal
bench-gpu-programs: $(BUILD)/bin/put-signal
bench-gpu: bench-put-signal
bench-put-signal: bench-gpu-programs
	$(BUILD)/bin/put-signal $(GPU) $(BUILD)/lib/weft-compat/libnccl.so.2 $(NCCL)
