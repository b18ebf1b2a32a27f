TEST_LIBS += -lexpat
$(eval $(call fixture,nvml/libnvidia-ml,nvml.c))
