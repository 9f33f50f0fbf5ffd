# A small network in the style of Darknet, as it was written for CUDA 8 and cuDNN 6.
GPU=0
CUDNN=0
CUDNN_HALF=0

ARCH= -gencode arch=compute_30,code=sm_30 \
      -gencode arch=compute_52,code=[sm_52,compute_52]
# For a GTX 1080:
# ARCH= -gencode arch=compute_61,code=sm_61

CC=gcc
NVCC=nvcc
COMMON=-Isrc
CFLAGS=-O1 -Wall -Werror=implicit-function-declaration
LDFLAGS=-lm
OBJECTS=obj/main.o

ifeq ($(GPU), 1)
COMMON+= -DGPU -I/usr/local/cuda/include
LDFLAGS+= -L/usr/local/cuda/lib64 -lcuda -lcudart -lcublas -lcurand -lstdc++
OBJECTS+= obj/activations.o
endif

ifeq ($(CUDNN), 1)
COMMON+= -DCUDNN
LDFLAGS+= -lcudnn
endif

ifeq ($(CUDNN_HALF), 1)
ARCH+= -gencode arch=compute_70,code=sm_70
endif

all: obj tinynet

tinynet: $(OBJECTS)
	$(CC) $^ -o $@ $(LDFLAGS)

obj/%.o: src/%.c
	$(CC) $(COMMON) $(CFLAGS) -c $< -o $@

obj/%.o: src/%.cu
	$(NVCC) $(ARCH) $(COMMON) --compiler-options "$(CFLAGS)" -c $< -o $@

obj:
	mkdir -p obj

clean:
	rm -rf obj tinynet
