ifeq ($(HAVE_VERBS),yes)
$(BUILD)/obj/tests/%.o: EXTRA_CFLAGS += -DHAVE_VERBS
TEST_OBJECTS += $(call objects,$(call sources_in,components/common/cast))
TEST_NEEDS += $(TESTS)/doubles/libibverbs.so $(TESTS)/fixtures/faults/net_ibcast.so

$(eval $(call fixture,plugins/libnccl-net-vendor,nccl_plugin.c,-Icomponents -ldl))

$(TESTS)/doubles/libibverbs.so: $(call objects,$(call sources_in,tests/doubles/verbs))
	@mkdir -p $(@D)
	$(call QUIET,LD) $(LINK) $(SHARED) $^ -o $@

$(TESTS)/fixtures/faults/net_ibcast.so: $(call objects,tests/fixtures/cast_faults.c \
		$(call sources_in,components/net_ibcast)) $(VERBS_OBJECTS)
	@mkdir -p $(@D)
	$(call QUIET,LD) $(LINK) $(SHARED) $^ -ldl -o $@
	@chmod o-w $@ $(@D)
else
TEST_SOURCES := $(filter-out tests/verbs/%,$(TEST_SOURCES))
endif
