# Sends and receives on one GPU, as they are and with the round trip of a link in each release.
ROUND_TRIP_NS ?= 2000
DELAYED := $(BUILD)/delayed-$(ROUND_TRIP_NS)
DELAY_FLAGS := -include bench/link_delay/delayed_fence.h -DROUND_TRIP_NS=$(ROUND_TRIP_NS)

# Staged through short slots, as among eight GPUs in eight processes.
SHORT_SLOTS := WEFT_GPU_ALWAYS_STAGE=1 WEFT_ENGINE_MESSAGE_BYTES=16K
SENDS := perf send_recv --accel $(GPU) --device 0 -n 2 -t 2 -b 4M -e 32M -f 8

.PHONY: bench-link-delay
bench-link-delay: all
	$(MAKE) BUILD=$(DELAYED) WEFT_KERNEL_CFLAGS='$(WEFT_KERNEL_CFLAGS) $(DELAY_FLAGS)' all
	$(SHORT_SLOTS) $(BUILD)/bin/weft $(SENDS)
	$(SHORT_SLOTS) $(DELAYED)/bin/weft $(SENDS)
