CFLAGS ?= -O2 -Wall

train: train.c
	$(CC) $(CFLAGS) $< $$(pkg-config --cflags --libs weft) -o $@
