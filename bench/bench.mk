# `make bench` runs every row of the host; PARTS picks some, and MPI_HOMES adds MPIs. See bench/run.sh.


MPICC ?= mpicc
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
bench: test-programs $(BUILD)/bin/versus-mpi
	RANKS=$(RANKS) bench/run.sh $(BUILD) $(PARTS)
