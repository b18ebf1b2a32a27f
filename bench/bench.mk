# `make bench` runs Weft and Open MPI side by side. RANKS defaults to one per core, at most 8.

MPICC ?= mpicc
MPIRUN ?= mpirun
MPI_CFLAGS = $(patsubst -I%,-isystem %,$(shell $(MPICC) --showme:compile 2>/dev/null))
MPI_LIBS = $(shell $(MPICC) --showme:link 2>/dev/null)
CORES = $(shell lscpu -p=core,socket | grep -v '^\#' | sort -u | wc -l)
RANKS ?= $(shell n=$(CORES); echo $$((n < 8 ? n : 8)))

$(BUILD)/obj/bench/%.o: INCLUDES = $(MPI_CFLAGS)
$(BUILD)/obj/bench/%.o: EXTRA_CFLAGS := -O3

$(BUILD)/bin/versus-mpi: $(call objects,$(call sources_in,bench)) $(BUILD)/lib/libweft.so
	@mkdir -p $(@D)
	$(call QUIET,LD) $(LINK) $(filter %.o,$^) $(USE_LIBWEFT) $(MPI_LIBS) -lm -o $@

.PHONY: bench
bench: all $(BUILD)/bin/versus-mpi
	WEFT_SOCKET_IFNAME=lo $(MPIRUN) --allow-run-as-root -n $(RANKS) --bind-to core \
		--mca btl self,vader --mca oob_tcp_if_include lo \
		$(BUILD)/bin/versus-mpi --json $(BUILD)/bench.json $(BENCH_FLAGS)
