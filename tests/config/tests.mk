TEST_OBJECTS += $(call objects,tools/tune/verdict.c)
