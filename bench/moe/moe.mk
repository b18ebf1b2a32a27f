# `make bench-moe NCCL=PATH/libnccl.so.2` times dispatch and combine beside NCCL's all-gather and
# reduce-scatter. With NCCL_EP=PREFIX, where NCCL EP is installed, it times that too.

$(BUILD)/obj/bench/moe/%.o: INCLUDES = -Itools -Icompat -Ibench
MOE_BENCH_OBJECTS := $(call objects,$(call sources_in,bench/moe tools/moe) tools/gpu/client.c \
	tools/reference/numbers.c)

ifdef NCCL_EP
CUDA_HOME ?= /usr/local/cuda
MOE_BENCH_OBJECTS += $(BUILD)/obj/bench/moe/nccl_ep.o
MOE_BENCH_LIBS := -L$(NCCL_EP)/lib -lnccl_ep $(NCCL) -lstdc++ -Wl,--allow-shlib-undefined \
	-Wl,-rpath,$(NCCL_EP)/lib:$(dir $(NCCL))
$(BUILD)/obj/bench/moe/nccl_ep.o: bench/moe/nccl_ep.cpp bench/moe/contender.h
	$(call QUIET,CXX) $(CXX) -std=c++17 -O2 -fPIC -Iinclude $(INCLUDES) -I$(NCCL_EP)/include \
		-I$(dir $(NCCL))../include -I$(CUDA_HOME)/include -c $< -o $@
endif

$(BUILD)/bin/moe-bench: $(MOE_BENCH_OBJECTS) $(BUILD)/lib/libweft.so
	$(call QUIET,LD) $(LINK) $(MOE_BENCH_OBJECTS) $(USE_LIBWEFT) $(MOE_BENCH_LIBS) -ldl -lm -o $@

.PHONY: bench-moe
bench-moe: all $(BUILD)/bin/moe-bench
	bench/moe/run.sh $(BUILD)/bin/moe-bench $(NCCL) $(if $(NCCL_EP),with_ep)

# `make bench-moe-cluster NCCL=PATH/libnccl.so.2` does so across the pretended hosts of bench/cluster.
MOE_CLUSTER_OBJECTS := $(call objects,bench/moe/cluster/main.c $(call sources_in,tools/moe) \
	$(addprefix bench/cluster/,cells.c hosts.c nics.c) tools/gpu/client.c tools/reference/numbers.c) \
	$(BUILD)/gpu/nic_kernels.o $(EMULATED_NET)
$(BUILD)/bin/moe-cluster-bench: $(MOE_CLUSTER_OBJECTS) $(BUILD)/lib/libweft.so
	$(call QUIET,LD) $(LINK) -rdynamic $(MOE_CLUSTER_OBJECTS) $(USE_LIBWEFT) \
		-Wl,-rpath,'$$ORIGIN/../bench/cluster' -ldl -lm -o $@

.PHONY: bench-moe-cluster
bench-moe-cluster: all $(BUILD)/bin/cluster-bench $(BUILD)/bin/moe-cluster-bench
	bench/moe/cluster/run.sh $(BUILD) $(NCCL)
