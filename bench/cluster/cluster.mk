# `make bench-cluster NCCL=PATH/libnccl.so.2` runs Weft's drop-in and that library across pretended
# hosts on one NVIDIA GPU. BENCH_FLAGS go to cluster-bench; run.sh says what else can be set.

$(BUILD)/obj/bench/cluster/%.o: INCLUDES = -Ibench -Itools -Icompat -Icomponents

NIC_KERNEL := bench/cluster/kernels/nic.c
$(eval $(call weft_kernels,nic_kernels,$(NIC_KERNEL),$(DEVICE_HEADERS) bench/cluster/queues.h,sm_80))
$(BUILD)/gpu/nic_kernels.sm_80: WEFT_KERNEL_CFLAGS += -Ibench

EMULATED_NET := $(BUILD)/bench/cluster/libnccl-net-emulated.so
$(EMULATED_NET): $(call objects,bench/cluster/plugin/plugin.c)
	@mkdir -p $(@D)
	$(call QUIET,LD) $(LINK) $(SHARED) -Wl,-soname,$(@F) $^ -o $@

# The libraries must find its getenv() and pthread_create().
$(BUILD)/bin/cluster-bench: $(call objects,$(call sources_in,bench/cluster) bench/gpu/patterns.c tools/gpu/client.c) \
		$(BUILD)/gpu/nic_kernels.o $(EMULATED_NET)
	@mkdir -p $(@D)
	$(call QUIET,LD) $(LINK) -rdynamic $^ -Wl,-rpath,'$$ORIGIN/../bench/cluster' -ldl -o $@

.PHONY: bench-cluster
bench-cluster: all $(BUILD)/bin/cluster-bench
	bench/cluster/run.sh $(BUILD) $(NCCL) $(BENCH_FLAGS) >$(BUILD)/bench/cluster.txt
	awk -f bench/cluster/report.awk $(BUILD)/bench/cluster.txt

# `make bench-namespaces` times an all-reduce on CPUs beside Open MPI, on 16 hosts with added delay.
$(BUILD)/bin/delay-switch: $(call objects,bench/cluster/namespaces/switch.c)
	@mkdir -p $(@D)
	$(call QUIET,LD) $(LINK) $^ -o $@

.PHONY: bench-namespaces
bench-namespaces: all $(BUILD)/bin/delay-switch $(BUILD)/bin/versus-mpi
	unshare --map-root-user --net bench/cluster/namespaces/run.sh $(BUILD) $(DELAYS)
