$(BUILD)/obj/bench/cluster/%.o: INCLUDES = -Ibench -Itools -Icompat -Icomponents
