# Defines Weft::weft for applications, and Weft::headers for components.
get_filename_component(_weft_prefix "${CMAKE_CURRENT_LIST_DIR}/../../.." ABSOLUTE)
if(NOT TARGET Weft::weft)
  add_library(Weft::headers INTERFACE IMPORTED)
  set_target_properties(Weft::headers PROPERTIES INTERFACE_INCLUDE_DIRECTORIES "${_weft_prefix}/include")
  add_library(Weft::weft SHARED IMPORTED)
  set_target_properties(Weft::weft PROPERTIES
    IMPORTED_LOCATION "${_weft_prefix}/lib/libweft.so.0" INTERFACE_LINK_LIBRARIES Weft::headers)
endif()
