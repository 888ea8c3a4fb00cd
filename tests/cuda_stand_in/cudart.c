/* The part of CUDA's runtime that must do something for ONNX Runtime to start. Device memory is ordinary memory, and
 * no kernel runs. It counts what would spoil a CUDA graph on a real card. */
#include <driver_types.h>
#include <stdlib.h>
#include <string.h>

int graphs_recorded, graphs_replayed;
int illegal_calls; /* allocations, waits and downloads during a recording */
int stale_uploads; /* replayed copies from host memory that has changed since the recording */

struct upload {
    const void *source;
    void *content;
    size_t size;
    struct upload *next;
};
struct graph {
    struct upload *uploads;
};
static struct graph *recording;

static int unless_recording(void) {
    illegal_calls += recording != NULL;
    return cudaSuccess;
}

static int new_handle(void **handle) {
    *handle = malloc(1);
    return cudaSuccess;
}

static int answer(int *place, int value) {
    *place = value;
    return cudaSuccess;
}

/* One card, with the limits of compute capability 9.0. */
int cudaGetDeviceCount(int *count) { return answer(count, 1); }
int cudaGetDevice(int *device) { return answer(device, 0); }
int cudaDriverGetVersion(int *version) { return answer(version, 13000); }
int cudaRuntimeGetVersion(int *version) { return answer(version, 13000); }
int cudaOccupancyMaxActiveBlocksPerMultiprocessorWithFlags(int *blocks) { return answer(blocks, 1); }

int cudaGetDeviceProperties(struct cudaDeviceProp *card) {
    *card = (struct cudaDeviceProp){
        .name = "stand-in",
        .major = 9,
        .totalGlobalMem = 1ULL << 36,
        .multiProcessorCount = 128,
        .warpSize = 32,
        .maxThreadsPerBlock = 1024,
        .maxThreadsPerMultiProcessor = 2048,
        .maxThreadsDim = {1024, 1024, 64},
        .maxGridSize = {0x7fffffff, 0xffff, 0xffff},
        .sharedMemPerBlock = 48 << 10,
        .sharedMemPerBlockOptin = 227 << 10,
        .sharedMemPerMultiprocessor = 228 << 10,
    };
    return cudaSuccess;
}

int cudaDeviceGetAttribute(int *value, enum cudaDeviceAttr attribute) {
    switch (attribute) {
        case cudaDevAttrComputeCapabilityMajor: return answer(value, 9);
        case cudaDevAttrComputeCapabilityMinor: return answer(value, 0);
        case cudaDevAttrWarpSize: return answer(value, 32);
        default: return answer(value, 1024);
    }
}

int cudaMemGetInfo(size_t *unused, size_t *total) {
    *unused = *total = 1ULL << 36;
    return cudaSuccess;
}

const char *cudaGetErrorName(void) { return "stand-in"; }
const char *cudaGetErrorString(void) { return "stand-in"; }

/* Memory. */
int cudaMalloc(void **memory, size_t size) {
    *memory = calloc(size + 1, 1);
    return unless_recording();
}
int cudaMallocHost(void **memory, size_t size) { return cudaMalloc(memory, size); }
int cudaHostAlloc(void **memory, size_t size) { return cudaMalloc(memory, size); }

int cudaFree(void *memory) {
    free(memory);
    return unless_recording();
}

int cudaMemcpy(void *target, const void *source, size_t size) {
    memmove(target, source, size);
    return unless_recording();
}

int cudaMemcpyAsync(void *target, const void *source, size_t size, enum cudaMemcpyKind kind) {
    if (recording && kind == cudaMemcpyHostToDevice) {
        struct upload *upload = malloc(sizeof *upload);
        *upload = (struct upload){source, memcpy(malloc(size), source, size), size, recording->uploads};
        recording->uploads = upload;
    }
    memmove(target, source, size);
    return kind == cudaMemcpyDeviceToHost ? unless_recording() : cudaSuccess;
}

/* Streams, events and graphs. */
int cudaStreamCreate(void **stream) { return new_handle(stream); }
int cudaStreamCreateWithFlags(void **stream) { return new_handle(stream); }
int cudaEventCreate(void **event) { return new_handle(event); }
int cudaEventCreateWithFlags(void **event) { return new_handle(event); }
int cudaStreamSynchronize(void) { return unless_recording(); }
int cudaDeviceSynchronize(void) { return unless_recording(); }
int cudaStreamIsCapturing(void *stream, int *status) { return answer(status, recording != NULL); }

int cudaLaunchHostFunc(void *stream, void (*function)(void *), void *argument) {
    function(argument);
    return unless_recording();
}

int cudaStreamBeginCapture(void) {
    recording = calloc(1, sizeof *recording);
    return cudaSuccess;
}

int cudaStreamEndCapture(void *stream, struct graph **graph) {
    *graph = recording;
    recording = NULL;
    graphs_recorded++;
    return cudaSuccess;
}

int cudaGraphInstantiate(struct graph **executable, struct graph *graph) {
    *executable = graph;
    return cudaSuccess;
}

int cudaGraphLaunch(struct graph *graph) {
    for (struct upload *upload = graph->uploads; upload; upload = upload->next)
        stale_uploads += memcmp(upload->source, upload->content, upload->size) != 0;
    graphs_replayed++;
    return cudaSuccess;
}
