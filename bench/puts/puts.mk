# `make bench-puts` times puts against sends over TCP, and `make bench-puts-rdma` on Soft-RoCE.
# BENCH_FLAGS go to the program, which lists them.

$(BUILD)/obj/bench/puts/%.o: INCLUDES = -Ibench -Itools

$(BUILD)/bin/bench-puts: $(call objects,bench/puts/main.c tools/gpu/client.c) $(BUILD)/lib/libweft.so
	@mkdir -p $(@D)
	$(call QUIET,LD) $(LINK) $(filter %.o,$^) $(USE_LIBWEFT) -ldl -o $@

.PHONY: bench-puts bench-puts-rdma
bench-puts: all $(BUILD)/bin/bench-puts
	unshare --net --map-root-user bench/puts/over_tcp.sh $(BUILD)/bin/bench-puts $(BENCH_FLAGS)
bench-puts-rdma: all $(BUILD)/bin/bench-puts
	tests/lab/boot.sh $(BUILD) bench/puts/over_rdma.sh $(BUILD)/bin/bench-puts -n 3 -t 300 $(BENCH_FLAGS)
