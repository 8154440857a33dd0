// One launch in a process of its own, for the sanitizers: one_launch KERNEL BLOCKS THREADS.
// Reads 64-bit words (the arguments, then each buffer's address and size) and the buffers; writes the buffers.
#include <cstdint>
#include <cstdio>
#include <cstdlib>

#include "cuda_on_cpu.h"

struct Buffer {
    uint64_t address, size;
    std::vector<char> bytes;  // exactly as long as the allocation, so that AddressSanitizer sees its ends
};

static void read_bytes(void* into, size_t size) {
    if (fread(into, 1, size, stdin) != size) abort();
}

int main(int, char** words) {
    const Kernel* kernel = find_kernel(words[1]);
    std::vector<uint64_t> values(kernel->sizes.size());
    read_bytes(values.data(), 8 * values.size());
    std::vector<Buffer> buffers;
    for (uint64_t head[2]; fread(head, 8, 2, stdin) == 2;) {
        buffers.push_back({head[0], head[1], std::vector<char>(head[1])});
        read_bytes(buffers.back().bytes.data(), head[1]);
    }

    // Pointers, among the arguments and in the crop table, move to this process's copies.
    auto moved = [&](uint64_t value) {
        for (Buffer& buffer : buffers)
            if (value - buffer.address < buffer.size) return uint64_t(buffer.bytes.data()) + value - buffer.address;
        return value;
    };
    std::vector<void*> arguments;
    for (uint64_t& value : values) value = moved(value), arguments.push_back(&value);
    if (kernel->name == "crop")
        for (Buffer& buffer : buffers)
            if (uint64_t(buffer.bytes.data()) == values[0])
                for (size_t i = 0; i < buffer.size / sizeof(Source); ++i)
                    for (Channel& channel : reinterpret_cast<Source*>(values[0])[i].channels)
                        channel.pixels = reinterpret_cast<const unsigned char*>(moved(uint64_t(channel.pixels)));

    run_kernel(kernel, atoi(words[2]), atoi(words[3]), arguments.data());
    for (Buffer& buffer : buffers) fwrite(buffer.bytes.data(), 1, buffer.size, stdout);
}
