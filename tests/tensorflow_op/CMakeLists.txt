# KilnEngineOp behind a stand-in for TensorFlow, which GPU machines then do not need.
add_executable(test_tensorflow_op test_op.c shim.c)
set_target_properties(test_tensorflow_op PROPERTIES ENABLE_EXPORTS ON BUILD_RPATH_USE_ORIGIN ON)
target_include_directories(test_tensorflow_op PRIVATE ../c ${PROJECT_SOURCE_DIR}/tensorflow_op)
target_link_libraries(test_tensorflow_op PRIVATE kiln Threads::Threads m ${CMAKE_DL_LIBS})
add_dependencies(test_tensorflow_op kiln_tensorflow)

add_test(NAME test_tensorflow_op COMMAND test_tensorflow_op $<TARGET_FILE:kiln_tensorflow> cpu)
add_test(NAME test_gpu_tensorflow_op COMMAND test_tensorflow_op $<TARGET_FILE:kiln_tensorflow> cuda)
set_tests_properties(test_gpu_tensorflow_op PROPERTIES SKIP_RETURN_CODE 77)
