// The calls that engine.h makes, on host memory.
#pragma once
#include <cstdlib>
#include <cstring>

enum cudaError_t { cudaSuccess };
constexpr unsigned cudaHostAllocMapped = 2;
constexpr void* cudaStreamPerThread = nullptr;

inline const char* cudaGetErrorString(cudaError_t) { return "no error"; }
inline cudaError_t cudaHostAlloc(void** host, size_t bytes, unsigned) {
    *host = std::memset(std::malloc(bytes), 0xAB, bytes);  // new memory is not zero
    return cudaSuccess;
}
inline cudaError_t cudaFreeHost(void* host) { return std::free(host), cudaSuccess; }
inline cudaError_t cudaHostGetDevicePointer(void** device, void* host, unsigned) { return *device = host, cudaSuccess; }
inline cudaError_t cudaStreamSynchronize(void*) { return cudaSuccess; }
