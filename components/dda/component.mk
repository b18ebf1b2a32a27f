$(eval $(call component,coll_dda,dda common/shm))
