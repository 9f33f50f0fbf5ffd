#define _GNU_SOURCE
#include <stdio.h>
#include <string.h>

#ifdef GPU
#include <cublas_v2.h>
#include <cuda_runtime.h>
#include <curand.h>
void leaky_gpu(float *values, int count);

static void run_on_gpu(void) {
  cublasHandle_t blas;
  curandGenerator_t random;
  float *values;
  cublasCreate(&blas);
  curandCreateGenerator(&random, CURAND_RNG_PSEUDO_DEFAULT);
  cudaMalloc((void **)&values, 64 * sizeof *values);
  curandGenerateNormal(random, values, 64, 0, 1);
  leaky_gpu(values, 64);
  printf("%s\n", cudaGetErrorString(cudaThreadSynchronize()));
}
#endif

#ifdef CUDNN
#include <cudnn.h>

cudnnConvolutionFwdAlgo_t choose(cudnnHandle_t handle, cudnnTensorDescriptor_t in, cudnnFilterDescriptor_t weights,
                                 cudnnConvolutionDescriptor_t convolution, cudnnTensorDescriptor_t out) {
  cudnnConvolutionFwdAlgo_t algorithm = CUDNN_CONVOLUTION_FWD_ALGO_GEMM;
  cudnnGetConvolutionForwardAlgorithm(handle, in, weights, convolution, out,
                                      CUDNN_CONVOLUTION_FWD_SPECIFY_WORKSPACE_LIMIT, 1 << 20, &algorithm);
  return algorithm;
}
#endif

int main(int count, char **arguments) {
  if (count < 2 || !strcasestr(arguments[1], "run")) return puts("usage: tinynet run") < 0;
#ifdef GPU
  run_on_gpu();
#endif
  return 0;
}
