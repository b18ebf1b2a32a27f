$(BUILD)/bin/cliffs: $(call objects,bench/clients/cliffs.c) $(BUILD)/lib/libweft.so
	@mkdir -p $(@D)
	$(call QUIET,LD) $(LINK) $< $(USE_LIBWEFT) -o $@

.PHONY: bench-cliffs
bench-cliffs: all $(BUILD)/bin/cliffs
	WEFT_SOCKET_IFNAME=lo $(BUILD)/bin/cliffs
