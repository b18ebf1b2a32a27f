CFLAGS ?= -O2 -Wall

coll_star.so: coll_star.c
	$(CC) $(CFLAGS) -fPIC -shared -fvisibility=hidden $$(pkg-config --cflags weft) $< -o $@
