#include <cstdio>
#include <cuda_runtime.h>
#include <cudnn.h>

// The ranking: one that failed, one for another math type, then algorithms 4, 1 and 0.
cudnnStatus_t cudnnGetConvolutionForwardAlgorithm_v7(cudnnHandle_t, cudnnTensorDescriptor_t, cudnnFilterDescriptor_t,
                                                     cudnnConvolutionDescriptor_t, cudnnTensorDescriptor_t, int,
                                                     int *count, cudnnConvolutionFwdAlgoPerf_t *ranked) {
  const int order[] = {7, 6, 4, 1, 0};
  for (*count = 0; *count < 5; ++*count) {
    ranked[*count].algo = (cudnnConvolutionFwdAlgo_t)order[*count];
    ranked[*count].status = *count ? CUDNN_STATUS_SUCCESS : CUDNN_STATUS_NOT_SUPPORTED;
    ranked[*count].mathType = *count == 1 ? CUDNN_TENSOR_OP_MATH : CUDNN_DEFAULT_MATH;
  }
  return CUDNN_STATUS_SUCCESS;
}

cudnnStatus_t cudnnGetConvolutionForwardWorkspaceSize(cudnnHandle_t, cudnnTensorDescriptor_t, cudnnFilterDescriptor_t,
                                                      cudnnConvolutionDescriptor_t, cudnnTensorDescriptor_t,
                                                      cudnnConvolutionFwdAlgo_t algorithm, size_t *bytes) {
  *bytes = algorithm * 1000;
  return CUDNN_STATUS_SUCCESS;
}

cudnnStatus_t cudnnGetConvolutionMathType(cudnnConvolutionDescriptor_t, cudnnMathType_t *math) {
  *math = CUDNN_DEFAULT_MATH;
  return CUDNN_STATUS_SUCCESS;
}

static int choice(cudnnConvolutionFwdPreference_t preference) {
  cudnnConvolutionFwdAlgo_t algorithm;
  return cudnnGetConvolutionForwardAlgorithm(0, 0, 0, 0, 0, preference, 2000, &algorithm) ? -1 : algorithm;
}

int main() {
  std::printf("fastest %d\n", choice(CUDNN_CONVOLUTION_FWD_PREFER_FASTEST));
  std::printf("limited %d\n", choice(CUDNN_CONVOLUTION_FWD_SPECIFY_WORKSPACE_LIMIT));
  std::printf("none %d\n", choice(CUDNN_CONVOLUTION_FWD_NO_WORKSPACE));
  cudaDeviceProp prop;
  cudaGetDeviceProperties(&prop, 0);
  std::printf("clock %d overlap %d major %d\n", prop.clockRate, prop.deviceOverlap, prop.major);
}

#undef cudaDeviceProp
#undef cudaGetDeviceProperties
cudaError_t cudaGetDeviceProperties(cudaDeviceProp *prop, int) { return prop->major = 9, cudaSuccess; }
cudaError_t cudaDeviceGetAttribute(int *value, cudaDeviceAttr attribute, int) { return *value = attribute, cudaSuccess; }
