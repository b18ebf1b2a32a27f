CFLAGS ?= -O2 -Wall

net_simple.so: net_simple.c
	$(CC) $(CFLAGS) -fPIC -shared -fvisibility=hidden $$(pkg-config --cflags weft) $< -o $@
