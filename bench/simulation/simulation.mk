# `make bench-simulation` runs Weft's plans for large jobs on a simulated cluster, and needs SimGrid.
# BENCH_FLAGS go to the program, and the settings are those of the environment.

SIMULATION_OBJECTS := $(call objects,$(call sources_in,bench/simulation) bench/cluster/cells.c)
$(BUILD)/obj/bench/simulation/%.o: INCLUDES = -Ibench -Iframework $(JSON_CFLAGS)

# It holds the core, and so lies beside the components.
$(BUILD)/lib/weft-simulation: $(SIMULATION_OBJECTS) $(CORE_OBJECTS)
	@mkdir -p $(@D)
	$(call QUIET,LD) $(LINK) $^ $(CORE_LIBS) -lsimgrid -lm -o $@

.PHONY: bench-simulation
bench-simulation: all $(BUILD)/lib/weft-simulation
	@mkdir -p $(BUILD)/bench
	$(BUILD)/lib/weft-simulation $(BENCH_FLAGS) bench/simulation/machine.xml >$(BUILD)/bench/simulation.txt
	awk -f bench/simulation/report.awk $(BUILD)/bench/simulation.txt
