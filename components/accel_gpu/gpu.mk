# The kernels of this tree's components, built by the fragment that is installed for vendors.
ifndef WEFT_KERNELS_DIR
WEFT_KERNELS_DIR := $(BUILD)/gpu
WEFT_KERNEL_CFLAGS := -Iinclude -Icomponents -Wall -Wextra -Wconversion $(if $(WERROR),-Werror)
include packaging/kernels.mk

DEVICE_HEADERS := $(wildcard include/weft/device/*.h) $(addprefix include/weft/,channel.h kernel.h program.h)
INTERPRETER := components/accel_gpu/kernels/interpreter.c
INTERPRETER_HEADERS := $(DEVICE_HEADERS) $(wildcard components/accel_gpu/kernels/*.h)

$(BUILD)/gpu/%.o: $(BUILD)/gpu/%.c
	$(call QUIET,CC) $(COMPILE) -c $< -o $@
endif
