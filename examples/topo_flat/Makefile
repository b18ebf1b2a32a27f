CFLAGS ?= -O2 -Wall

topo_flat.so: topo_flat.c
	$(CC) $(CFLAGS) -fPIC -shared -fvisibility=hidden $$(pkg-config --cflags weft) $< -o $@
