TEST_OBJECTS += $(call objects,tools/tune/verdict.c)
$(eval $(call fixture,ptx_only/accel_cuda,ptx_only.c,-ldl))
