# Makes llama-cpp-python compile only the engine. Pass it as -DCMAKE_PROJECT_INCLUDE.
# The Python package never loads the first of these, and needs the second only for images.
set(LLAMA_BUILD_COMMON OFF)
set(LLAVA_BUILD OFF)
