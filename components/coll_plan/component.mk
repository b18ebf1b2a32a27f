$(eval $(call component,coll_plan,coll_plan))
