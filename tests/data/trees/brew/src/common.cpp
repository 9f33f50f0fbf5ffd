#include <cstdio>
#include <cublas_v2.h>
#include <cuda_runtime.h>
#include <thrust/version.h>

#ifdef USE_CUDNN
#include <cudnn.h>
cudnnStatus_t choose(cudnnHandle_t handle, cudnnConvolutionBwdFilterAlgo_t *algorithm) {
  return cudnnGetConvolutionBackwardFilterAlgorithm(handle, 0, 0, 0, 0, CUDNN_CONVOLUTION_BWD_FILTER_NO_WORKSPACE, 0,
                                                    algorithm);
}
#endif

void relu_gpu(float *values);

int main(int count, char **) {
  if (count < 2) return std::puts("usage: brew query") < 0;
  cublasHandle_t blas;
  cudaDeviceProp prop;
  cublasCreate(&blas);
  if (cudaGetDeviceProperties(&prop, 0)) return 1;
  relu_gpu(0);
  std::printf("%s %d %d\n", prop.name, prop.clockRate, prop.deviceOverlap);
}
