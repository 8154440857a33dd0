// Frames and affine transforms to network input, by the rule of sanlite.geometry.crop: each pixel is the
// mean of n x n bilinear taps, n grows with the scale so that large faces do not alias, and outside is 0.
//
// Launch `blocks` blocks for each crop. Any number of blocks and threads serves.

// One byte of each pixel: B, G or R; or Y, U or V.
struct Channel {
    const unsigned char* pixels;          // the byte of frame pixel (left, top)
    long long row_stride, column_stride;  // bytes; zero and negative serve too
    int row_shift, column_shift;          // 1 where two pixels share a byte
};

// One crop's source. staging.py writes these.
struct Source {
    Channel channels[3];
    float matrix[3][4];            // from the three channels and 1 to B, G and R
    int left, top, right, bottom;  // the readable part of the frame, ends excluded
    int width, height;             // beyond these the crop is zero padding
    float affine[6];               // crop pixel to frame pixel
};

constexpr int WORDS = sizeof(Source) / sizeof(unsigned);

__device__ inline void add_pixel(const Source& source, int column, int row, float weight, float sum[3]) {
    float values[3];
    for (int i = 0; i < 3; ++i) {
        const Channel& channel = source.channels[i];
        const int down = (row >> channel.row_shift) - (source.top >> channel.row_shift);
        const int across = (column >> channel.column_shift) - (source.left >> channel.column_shift);
        values[i] = channel.pixels[down * channel.row_stride + across * channel.column_stride];
    }
    for (int i = 0; i < 3; ++i) {
        const float* m = source.matrix[i];
        sum[i] += weight * fminf(fmaxf(m[0] * values[0] + m[1] * values[1] + m[2] * values[2] + m[3], 0.0f), 255.0f);
    }
}

__device__ inline void add_tap(const Source& source, float x, float y, float sum[3]) {
    // Compared as floats, so that NaN and coordinates too large for an int count as outside.
    if (!(x > source.left - 1 && x < source.right && y > source.top - 1 && y < source.bottom)) return;
    const float floor_x = floorf(x), floor_y = floorf(y), across = x - floor_x, down = y - floor_y;
    for (int j = 0; j < 2; ++j)
        for (int i = 0; i < 2; ++i) {
            const int column = int(floor_x) + i, row = int(floor_y) + j;
            if (column < source.left || column >= source.right || row < source.top || row >= source.bottom)
                continue;
            add_pixel(source, column, row, (i ? across : 1.0f - across) * (j ? down : 1.0f - down), sum);
        }
}

// Crops are dense (count, height, width, 3), BGR.
extern "C" __global__ void crop(const Source* sources, int width, int height, int blocks, unsigned char* crops) {
    const int index = blockIdx.x / blocks;

    // The table lies in host memory: a block crosses the bus for its entry once, not once a thread.
    __shared__ unsigned words[WORDS];
    for (int i = threadIdx.x; i < WORDS; i += blockDim.x)
        words[i] = reinterpret_cast<const unsigned*>(sources + index)[i];
    __syncthreads();
    Source source;
    memcpy(&source, words, sizeof source);

    const float* a = source.affine;
    const float scale = sqrtf(fmaxf(a[0] * a[0] + a[3] * a[3], a[1] * a[1] + a[4] * a[4]));
    const int taps = int(fminf(fmaxf(ceilf(scale / 2 - 0.001f), 1.0f), 4.0f));
    const float pitch = 1.0f / taps;
    const int first = blockIdx.x % blocks * blockDim.x + threadIdx.x;
    for (int pixel = first; pixel < width * height; pixel += blocks * blockDim.x) {
        const int x = pixel % width, y = pixel / width;
        float sum[3] = {0.0f, 0.0f, 0.0f};
        if (x < source.width && y < source.height)
            for (int j = 0; j < taps; ++j)
                for (int i = 0; i < taps; ++i) {
                    const float u = x + ((i + 0.5f) * pitch - 0.5f), v = y + ((j + 0.5f) * pitch - 0.5f);
                    add_tap(source, a[0] * u + a[1] * v + a[2], a[3] * u + a[4] * v + a[5], sum);
                }
        unsigned char* out = crops + (static_cast<long long>(index) * width * height + pixel) * 3;
        for (int channel = 0; channel < 3; ++channel) out[channel] = int(sum[channel] * pitch * pitch + 0.5f);
    }
}
