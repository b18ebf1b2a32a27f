TEST_LIBS += -lexpat
