__global__ void relu(float *values) { *values = fmaxf(*values, 0); }

void relu_gpu(float *values) {
  cudaDeviceProp prop;
  cudaGetDeviceProperties(&prop, 0);
  if (!prop.kernelExecTimeoutEnabled) relu<<<1, 1>>>(values);
}
