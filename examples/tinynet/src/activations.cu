__global__ void leaky(float *values) {
  float value = values[threadIdx.x];
  values[threadIdx.x] = value > 0 ? value : value / 10;
}

extern "C" void leaky_gpu(float *values, int count) {
  leaky<<<1, count>>>(values);
  cudaThreadSynchronize();
}
