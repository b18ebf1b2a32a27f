TOPO_PACKAGES := hwloc expat json-c
ifeq ($(shell $(PKG_CONFIG) --exists 'hwloc >= 2.1' $(TOPO_PACKAGES) 2>/dev/null && echo found),found)
TOPO_CFLAGS := $(patsubst -I%,-isystem %,$(shell $(PKG_CONFIG) --cflags $(TOPO_PACKAGES)))
TOPO_LIBS := $(shell $(PKG_CONFIG) --libs $(TOPO_PACKAGES)) -lm -ldl
$(eval $(call component,topo_topo,topo,$(TOPO_LIBS)))
$(BUILD)/obj/components/topo/%.o: EXTRA_CFLAGS := $(TOPO_CFLAGS)
else
$(info Leaving out topo, which needs hwloc 2.1 and expat (libhwloc-dev, libexpat1-dev).)
endif
