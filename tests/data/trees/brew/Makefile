include Makefile.config

USE_LEVELDB ?= 1
LIBRARIES := cudart cublas curand
ifeq ($(USE_LEVELDB), 1)
	LIBRARIES += leveldb
endif
ifeq ($(USE_CUDNN), 1)
	LIBRARIES += cudnn
	COMMON_FLAGS += -DUSE_CUDNN
endif
COMMON_FLAGS += -I$(CUDA_DIR)/include
LDFLAGS += -L$(CUDA_DIR)/lib64 $(addprefix -l,$(LIBRARIES))

.build_release/brew: .build_release/common.o .build_release/relu.o
	$(CXX) $^ -o $@ $(LDFLAGS) -Wl,-rpath,\$$ORIGIN

.build_release/%.o: src/%.cpp
	@ mkdir -p $(@D)
	$(CXX) $(COMMON_FLAGS) -c $< -o $@

.build_release/%.o: src/%.cu
	@ mkdir -p $(@D)
	$(CUDA_DIR)/bin/nvcc -ccbin=$(CXX) $(COMMON_FLAGS) $(CUDA_ARCH) -c $< -o $@
