$(eval $(call component,net_shm,net_shm common/framing common/shm))
